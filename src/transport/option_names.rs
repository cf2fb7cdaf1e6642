//! What a [`Connector`](super::Connector)'s errors call the settings that its user can change.

/// A setting that the user does not have is `None`, and is never suggested.
pub(crate) struct OptionNames {
    pub(crate) address: &'static str,
    pub(crate) tls_on: &'static str,
    pub(crate) tls_off: &'static str,
    pub(crate) ca_file: &'static str,
    pub(crate) server_name: &'static str,
    pub(crate) no_verify: Option<&'static str>,
    /// The client certificate's file, and its key's.
    pub(crate) certificate: Option<[&'static str; 2]>,
    pub(crate) timeout: Option<&'static str>,
    pub(crate) http_proxy: Option<&'static str>,
    /// For a server that is not RocketMQ's proxy: the likely fix when it cannot be reached.
    pub(crate) other_server: Option<&'static str>,
    /// Whether TLS offers HTTP/2, which a load balancer would then expect.
    pub(crate) is_http2: bool,
}

impl OptionNames {
    /// A client's options.
    pub(crate) const OPTIONS: Self = Self {
        address: "`endpoints`",
        tls_on: "ssl-enabled=true",
        tls_off: "ssl-enabled=false",
        ca_file: "tls.ca-file",
        server_name: "tls.server-name",
        no_verify: Some("tls.verify=false"),
        certificate: Some(["tls.cert-file", "tls.key-file"]),
        timeout: Some("`request-timeout`"),
        http_proxy: Some("`http-proxy`"),
        other_server: None,
        is_http2: true,
    };

    /// A client's options for the gateway beside the cluster.
    pub(crate) const CONTROL: Self = Self {
        address: "`control.endpoints`",
        tls_on: "control.ssl-enabled=true",
        tls_off: "control.ssl-enabled=false",
        ca_file: "control.tls.ca-file",
        server_name: "control.tls.server-name",
        no_verify: Some("control.tls.verify=false"),
        certificate: Some(["control.tls.cert-file", "control.tls.key-file"]),
        http_proxy: Some("`control.http-proxy`"),
        other_server: Some(
            "check `control.endpoints`, and that the gateway is running (it listens on 8091 by default)",
        ),
        ..Self::OPTIONS
    };

    /// A pull consumer's options for the remoting port.
    pub(crate) const PULL: Self = Self {
        address: "`pull.endpoints`",
        other_server: Some(
            "set `pull.endpoints` to the proxy's remoting port (8080 by default) or, if the proxy \
             is in local mode, to the broker's (10911)",
        ),
        is_http2: false,
        ..Self::OPTIONS
    };

    /// For the collector of metrics, which the server names.
    pub(crate) const COLLECTOR: Self = Self {
        address: "the proxy's metricCollectorAddress",
        timeout: None,
        other_server: Some("start the collector, or correct the proxy's metricCollectorAddress"),
        ..Self::OPTIONS
    };

    /// The end of a hint about a certificate that failed its check.
    pub(super) fn or_skip_the_check(&self) -> String {
        self.no_verify.map(|name| format!(", or set {name} to skip the check")).unwrap_or_default()
    }
}
