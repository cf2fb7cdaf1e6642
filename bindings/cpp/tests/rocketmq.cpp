// The tests against a real RocketMQ, as one unit since the headers take long to compile.
#include "consumer_tests.hpp"
#include "producer_tests.hpp"
