module rmqcore.invalid/bench

go 1.22

require rmqcore.invalid/go v0.0.0

replace rmqcore.invalid/go => ../../../bindings/go
