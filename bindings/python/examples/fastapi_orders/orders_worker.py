"""Ships the orders that `orders_api.py` has queued. SIGTERM lets those under way finish.

    ROCKETMQ_ENDPOINTS=http://localhost:8081 ROCKETMQ_TOPIC=orders \\
        ROCKETMQ_GROUP=order-workers python orders_worker.py
"""

import asyncio
import contextlib
import signal
from collections.abc import Awaitable, Callable

from orders_api import Order
from pydantic import ValidationError

from rmqcore import ConsumeResult, ReceivedMessage, aio
from rmqcore.opentelemetry import instrument


def make_worker(ship: Callable[[Order], Awaitable[None]]) -> aio.PushConsumer:
    async def handle(message: ReceivedMessage) -> ConsumeResult:
        try:
            order = Order.model_validate_json(message.body)
        except ValidationError:
            # No retry would make it valid.
            return ConsumeResult.DEAD_LETTER
        # If this raises, the order is delivered again.
        await ship(order)
        return ConsumeResult.SUCCESS

    return instrument(aio.PushConsumer(load_external=True, listener=handle))


async def ship_slowly(order: Order) -> None:
    print("shipping", order.id, flush=True)
    await asyncio.sleep(0.5)
    print("shipped", order.id, flush=True)


async def main() -> None:
    stop = asyncio.Event()
    # Windows has no such handlers. There Ctrl-C cancels this task, which also drains.
    with contextlib.suppress(NotImplementedError):
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with make_worker(ship_slowly):
        await stop.wait()


if __name__ == "__main__":
    asyncio.run(main())
