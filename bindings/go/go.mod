module rmqcore.invalid/go

go 1.22
