//! Rules that concern more than one value.

use super::Resolver;
use crate::config::diagnostic::Diagnostic;
use crate::config::key::{Key, Role, same_name};
use crate::config::layer::{Layer, Setting, Source, Stack};
use crate::config::options::PeerKeys;
use crate::config::suggest::letters;
use crate::config::table::OPTIONS;
use crate::config::value::Value;
use crate::endpoint::Address;
use crate::error::printable;
use crate::properties::ClientProperties;

/// The first is of no use without the second.
const NEEDS: [(&str, &str); 9] = [
    ("http-proxy-user", "http-proxy-password"),
    ("http-proxy-password", "http-proxy-user"),
    ("access-key", "secret-key"),
    ("secret-key", "access-key"),
    ("security-token", "access-key"),
    ("tls.cert-file", "tls.key-file"),
    ("tls.key-file", "tls.cert-file"),
    ("control.tls.cert-file", "control.tls.key-file"),
    ("control.tls.key-file", "control.tls.cert-file"),
];

const SECRET_WORDS: [&str; 7] =
    ["secret", "password", "passwd", "token", "credential", "apikey", "privatekey"];

impl Resolver<'_> {
    fn is_given(&self, name: &'static str) -> bool {
        self.stacks.get(&Key::Option(name)).is_some_and(|stack| !stack.top.text.trim().is_empty())
    }

    pub(super) fn check_presence(&mut self) {
        if !self.loaded.complete {
            return;
        }
        let role = self.loaded.sources.target.role();
        for spec in OPTIONS.iter().filter(|spec| spec.required && spec.applies_to(role)) {
            if !self.is_given(spec.name) {
                let (doc, variable) =
                    (spec.doc[..1].to_lowercase() + &spec.doc[1..], spec.name.to_uppercase());
                let hints = self.loaded.report.hints(Some(spec.name));
                let problem = format!(
                    "is required: {doc}; set it in a file, in code or as ROCKETMQ_{variable}{hints}"
                );
                self.error(&Key::Option(spec.name), problem);
            }
        }
        for (given, needed) in NEEDS {
            if self.is_given(given) && !self.is_given(needed) {
                let hints = self.loaded.report.hints(Some(needed));
                self.error(&Key::Option(given), format!("needs `{needed}` too{hints}"));
            }
        }
    }

    /// A producer's batch limits do nothing alone, though whoever set them expects batches.
    pub(super) fn check_batching(&mut self) {
        let is_set = |resolver: &Self, name| {
            let stack = resolver.stacks.get(&Key::Option(name));
            stack.is_some_and(|stack| stack.top.precedence.layer >= Layer::CodeDefault)
        };
        if self.loaded.sources.target.role() != Role::Producer || is_set(self, "batch.sends") {
            return;
        }
        for (name, off) in
            [("batch.max-messages", "1"), ("batch.max-bytes", ""), ("batch.linger", "")]
        {
            let key = Key::Option(name);
            if is_set(self, name) && self.stacks[&key].top.text.trim() != off {
                self.warn(&key, "has no effect on sends unless `batch.sends` is true");
            }
        }
    }

    /// Lets the scheme of `endpoints` be the default of `ssl-enabled`.
    pub(super) fn settle_tls(&mut self, peer: &PeerKeys) {
        let (endpoints_key, ssl_enabled) =
            (Key::Option(peer.endpoints), Key::Option(peer.ssl_enabled));
        let Some((endpoints, wants_tls)) = self.values.endpoints(peer.endpoints) else { return };
        if endpoints.addresses().iter().any(Address::is_name_server_port) {
            let problem = "9876 is the name server's port; give the proxy's, 8081 by default";
            self.warn(&endpoints_key, problem);
        }
        if !self.values.0.contains_key(&ssl_enabled) {
            return;
        }
        if let Some(wants_tls) = wants_tls.filter(|tls| *tls != self.values.flag(peer.ssl_enabled))
        {
            let (scheme, flag) = (&self.stacks[&endpoints_key].top, &self.stacks[&ssl_enabled].top);
            let layer = flag.precedence.layer;
            if layer <= Layer::CodeDefault && layer < scheme.precedence.layer {
                let implied = Setting { text: wants_tls.to_string(), ..scheme.clone() };
                Stack::insert(&mut self.stacks, &ssl_enabled, implied);
                self.values.0.insert(ssl_enabled.clone(), Value::Bool(wants_tls));
            } else {
                let scheme = if wants_tls { "https://" } else { "http://" };
                self.warn(&ssl_enabled, format!("wins over the {scheme} in `{endpoints_key}`"));
            }
        }
        for name in [peer.ca_file, peer.cert_file, peer.server_name] {
            if self.is_given(name) && !self.values.flag(peer.ssl_enabled) {
                self.warn(
                    &Key::Option(name),
                    format!("has no effect while `{ssl_enabled}` is false"),
                );
            }
        }
    }

    pub(super) fn properties(&mut self) -> ClientProperties {
        let mut valid = Vec::new();
        for (key, Stack { top, .. }) in &self.stacks {
            let Key::Property(name) = key else { continue };
            if self.loaded.broken.contains(key) {
                continue;
            }
            let rule = if self.secrets.hide(key, top) {
                let name = printable(name);
                format!("client property \"{name}\" holds a secret, which the server would show")
            } else if let Err(rule) = ClientProperties::check_entry(name, &top.text) {
                rule.to_string()
            } else {
                if let Some(doubt) = doubt_about_property(name) {
                    self.report.warn(Diagnostic::about(&top.source, key, doubt));
                }
                valid.push((name, &top.text));
                continue;
            };
            self.report.error(Diagnostic::about_properties(&top.source, Some(key), rule));
        }
        ClientProperties::from_entries(valid).unwrap_or_else(|rule| {
            self.report.error(Diagnostic::about_properties(&Source::Code, None, rule));
            ClientProperties::default()
        })
    }
}

fn doubt_about_property(name: &str) -> Option<&'static str> {
    let plain = letters(name);
    if SECRET_WORDS.iter().any(|word| plain.contains(word)) {
        Some("is named like a secret, but properties are sent to the server and shown to operators")
    } else if OPTIONS.iter().flat_map(|spec| spec.names()).any(|option| same_name(option, name)) {
        Some("is only a label; to set the option of that name, drop `properties.`")
    } else {
        None
    }
}
