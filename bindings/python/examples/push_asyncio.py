"""Consumes with an `async` listener until Ctrl-C or SIGTERM, and then drains."""

import asyncio
import contextlib
import signal

from rmqcore import ReceivedMessage, aio


async def handle(message: ReceivedMessage) -> None:
    print(message.message_id, message.body, flush=True)


async def main() -> None:
    stop = asyncio.Event()
    # Windows has no such handlers. There Ctrl-C cancels this task, which also drains.
    with contextlib.suppress(NotImplementedError):
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with aio.PushConsumer(load_external=True, listener=handle):
        await stop.wait()


asyncio.run(main())
