group: order-workers
topic: orders
tag: paid || shipped
await-duration: 10
