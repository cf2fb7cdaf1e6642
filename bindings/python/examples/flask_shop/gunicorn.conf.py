def post_worker_init(worker: object) -> None:
    """Runs in each worker: after the fork, and after gevent's patch if there is one."""
    import shop

    # It needs no hook to close it: a producer is flushed when its process exits.
    shop.connect()
