# From the repository's root: docker build -f examples/gateway/Dockerfile -t rmqctl .

FROM rust:1.89-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin rmqctl

FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 /var/lib/rmqcore
COPY --from=build /source/target/release/rmqctl /usr/local/bin/
USER 65532:65532
# The default store of overrides is then on the volume.
ENV XDG_STATE_HOME=/var/lib/rmqcore
VOLUME /var/lib/rmqcore
EXPOSE 8091 8092
ENTRYPOINT ["rmqctl"]
CMD ["gateway", "--help"]
