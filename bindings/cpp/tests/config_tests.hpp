// Configuration, and what a session tells about itself. The conformance suite covers the rules.
#pragma once

#include "process.hpp"

static thread_local std::uint32_t loaded_abi_version = RMQ_ABI_VERSION;

// Stands in for the library's own, so that one test can pose as an older library.
std::uint32_t rmq_abi_version() { return loaded_abi_version; }

TEST(local, an_older_library_is_refused) {
    loaded_abi_version = RMQ_ABI_VERSION - 1;
    CHECK_HAS(CHECK_THROWS(Unsupported, Producer::builder()).what(), "install version");
}

TEST(local, values_of_each_type_reach_the_core) {
    const auto config = Producer::builder()
                            .set("endpoints", std::string("127.0.0.1:1"))
                            .set("request-timeout", 1500us)
                            .set("send-timeout", 0.5s)
                            .set("max-attempts", 7)
                            .set("tls.verify", false)
                            .set("custom.long", std::string(5000, 'x'))
                            .build();
    CHECK(config.client_type() == ClientType::Producer);
    CHECK(config.get("request-timeout") == "2ms");
    CHECK(config.get("send-timeout") == "500ms");
    CHECK(config.get("max-attempts") == "7");
    CHECK(config.get("tls.verify") == "false");
    CHECK(config.get("custom.long") == std::string(5000, 'x'));
    CHECK(!config.get("namespace"));
    CHECK_HAS(config.to_json(), "\"max-attempts\"");
}

TEST(local, errors_carry_the_codes_and_the_cause) {
    auto builder = Producer::builder();
    const auto error = CHECK_THROWS(InvalidProperties, builder.set_property("1st", "x"));
    CHECK(error.rocketmq_code() == 40021 && !error.retriable());
    CHECK_HAS(error.what(), "1st");
    CHECK_HAS(builder.check_json(), "endpoints");
    CHECK_HAS(CHECK_THROWS(Config, builder.build()).what(), "endpoints");
    CHECK_THROWS(InvalidArgument, builder.set("custom.a", "\xff"));
}

TEST(local, a_given_environment_replaces_the_real_one_even_if_empty) {
    const TemporaryFolder folder;
    folder.write("client.properties", "endpoints=127.0.0.1:1\ncustom.tool=${RMQCTL:none}\n");
    const auto tool = [](ConfigBuilder& builder) { return builder.build().get("custom.tool"); };
    CHECK(tool(Producer::builder().load_dir(folder.path).load_env()) == variable("RMQCTL"));
    CHECK(tool(Producer::builder().load_dir(folder.path).load_env({})) == "none");
    CHECK(tool(Producer::builder().load_external(
              {{"ROCKETMQ_CONFIG_DIR", folder.path}, {"RMQCTL", "given"}})) == "given");
}

TEST(local, misuse_is_an_error) {
    const SilentServer server;
    const auto config = server.producer().build();
    CHECK_HAS(CHECK_THROWS(InvalidArgument, SimpleConsumer(config)).what(), "SimpleConsumer::");
    CHECK_THROWS(InvalidArgument,
                 PushConsumer(server.consumer(ClientType::PushConsumer).build(), nullptr));

    Producer producer(config);
    CHECK_THROWS(InvalidState, producer.send({"orders", "too early"}));
    const Producer moved = std::move(producer);
    CHECK_THROWS(InvalidHandle, producer.client_id());
    CHECK(!moved.client_id().empty());

    SimpleConsumer consumer(server.consumer(ClientType::SimpleConsumer).build());
    CHECK_THROWS(InvalidArgument, consumer.ack({}));
    CHECK_THROWS(InvalidArgument, consumer.receive_invisible_for(1, -1s));
}

TEST(local, a_bare_session_serves_an_sdk_author) {
    const Gateway gateway;
    const auto config = gateway.producer().set_property("app", "first").build();
    auto session = Session::connect(config);
    CHECK(session.settings() == config.encode_settings());
    CHECK_HAS(session.route_json("orders"), "\"queues\"");
    CHECK(session.statistics().at("connections") == 1);
    CHECK_THROWS(InvalidArgument, session.statistics().at("nonsense"));

    session.set_credentials({"ann", "a-secret", "a-token"});
    const auto headers = session.signed_headers();
    const Properties by_name(headers.begin(), headers.end());
    CHECK(by_name.at("x-mq-client-id") == session.client_id());
    CHECK(by_name.at("x-mq-session-token") == "a-token");
    CHECK_HAS(by_name.at("authorization"), "Credential=ann");

    session.replace_properties({{"app", "second"}, {"zone", "a"}});
    session.update_async({Update::remove_property("zone"), Update::set_property("env", "test")})
        .get();
    CHECK_HAS(gateway.clients(), R"("properties":{"app":"second","env":"test"})");

    session.set("max-attempts", 9);
    CHECK_HAS(session.overrides_json(), R"("max-attempts":"9")");
    CHECK_HAS(session.dynamic_keys_json(), "request-timeout");
}

TEST(local, a_typed_route_says_what_its_json_does) {
    const Gateway gateway;
    const auto session = Session::connect(gateway.producer().build());
    const auto route = session.route("orders");
    CHECK(!route.queues.empty());
    const auto flag = [](bool value) { return value ? "true" : "false"; };
    std::ostringstream json;
    json << R"({"topic":")" << route.topic << R"(","queues":[)";
    for (const auto& queue : route.queues) {
        json << (&queue == &route.queues[0] ? "" : ",") << R"({"broker":")" << queue.broker
             << R"(","broker_id":)" << queue.broker_id << R"(,"id":)" << queue.id
             << R"(,"readable":)" << flag(queue.readable) << R"(,"writable":)"
             << flag(queue.writable) << R"(,"endpoints":")" << queue.endpoints
             << R"(","message_types":[)";
        for (const auto& type : queue.message_types) {
            json << (&type == &queue.message_types[0] ? "\"" : ",\"") << type << '"';
        }
        json << "]}";
    }
    CHECK_HAS(session.route_json("orders"), json.str() + "]}");
    CHECK(session.route_async("refunds").get().topic == "refunds");
}

TEST(local, json_is_parsed_and_not_searched) {
    const auto fields =
        detail::parse_json(R"({"a":"\"b\":1","b":"","c":[0,1,2,3,4,5,6,7,8,9,10]})");
    CHECK(fields.at("/a") == "\"b\":1" && fields.at("/b").empty());
    CHECK(detail::json_list(fields, "/c").back() == "10");
}

TEST(local, the_async_forms_make_the_same_changes) {
    const Gateway gateway;
    auto consumer = SimpleConsumer::connect(gateway.consumer(ClientType::SimpleConsumer).build());
    consumer.register_key_async("custom.n", [](auto& value) { return value != "0"; }).get();
    CHECK_THROWS(PreconditionFailed, consumer.set_async("custom.n", 0).get());
    consumer.set_async("custom.n", 1).get();
    CHECK(consumer.config().get("custom.n") == "1");
    consumer.erase_async("custom.n").get();
    CHECK(!consumer.config().get("custom.n"));
    consumer.replace_properties_async({{"app", "shop"}}).get();
    consumer.subscribe_async("refunds").get();
    consumer.unsubscribe_async("orders").get();
    CHECK_HAS(gateway.clients(), R"("properties":{"app":"shop"})");
    CHECK_HAS(gateway.clients(), R"("topics":["refunds"])");
    consumer.set_credentials_async({"ann", "a-secret"}).get();
    CHECK(consumer.config().get("access-key"));
    CHECK_HAS(consumer.route_json_async("orders").get(), "queues");
    CHECK_HAS(consumer.reload_async().get().json(), "changed");
}

TEST(local, a_restarted_server_gets_the_client_back_as_it_is_now) {
    std::optional<Gateway> gateway(std::in_place);
    const Recorder events;
    auto session = Session::connect(gateway->producer().build());
    session.on_event([=](auto& event) { events.add('<' + event.kind); }).detach();
    session.replace_properties({{"app", "shop"}});
    gateway.emplace(std::string(gateway->endpoint));
    events.await("<disconnected");
    eventually([&] { return gateway->clients().find(R"("app":"shop")") != std::string::npos; });
}

TEST(local, a_failed_start_names_the_address_and_the_fix_but_no_secret) {
    const Gateway gateway;
    const Recorder log;
    auto builder = gateway.producer();
    builder.set("ssl-enabled", true).set("log-level", "trace");
    Session session(builder.set("access-key", "app").set("secret-key", "hush").build());
    session.set_logger(log.logger());
    const std::string error = CHECK_THROWS(Tls, session.start()).what();
    CHECK_HAS(error, gateway.endpoint);
    CHECK_HAS(error, "ssl-enabled");
    session.close();
    CHECK((error + log.text() + session.config().to_json()).find("hush") == std::string::npos);
}

TEST(local, reload_applies_the_files) {
    const Gateway gateway;
    const TemporaryFolder folder;
    folder.write("producer.properties", "max-attempts=4\n");
    auto session = Session::connect(gateway.producer().load_dir(folder.path).build());
    folder.write("producer.properties", "max-attempts=6\n");
    CHECK_HAS(session.reload().json(), "max-attempts");
    CHECK(session.config().get("max-attempts") == "6");
    CHECK_HAS(session.config().source("max-attempts").value(), "producer.properties");
}

TEST(package, an_installed_program_loads_a_directory_and_is_listed) {
    const Gateway gateway;
    Process program({example("session"), "../../examples/config"},
                    {"RMQ_ENDPOINT=" + gateway.endpoint});
    program.output.await("connected as");
    const auto clients = gateway.clients();
    CHECK_HAS(clients, R"("language":"cpp")");
    CHECK_HAS(clients, R"("version":")" + std::string(version));
    CHECK_HAS(clients, R"("app":"order-service")");
    CHECK_HAS(clients, R"("owner":"checkout")");
    program.type("7\n0.25\n");
    const auto output = program.finish();
    CHECK_HAS(output, "returned false");
    CHECK_HAS(output, "the rate is 0.25");
}
