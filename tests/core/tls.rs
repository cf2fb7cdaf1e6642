//! TLS: each option, and the error that points to it.

use rmqcore::ErrorKind::{Config, Tls};
use rmqcore::Result;
use rmqcore::wire::v2;
use tempfile::NamedTempFile;

use crate::harness::{Authority, Identity, Proxy, Wait};
use crate::support::*;

const HOST: &str = "127.0.0.1";

struct Pem(NamedTempFile);

impl Pem {
    fn new(text: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Self(file)
    }

    fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }
}

/// The deadline is out of reach, so an error has come at once.
fn start(proxy: &Proxy, options: Options) -> Result<()> {
    let options = [&[("ssl-enabled", "true"), ("startup-timeout", "1h")], options].concat();
    new_session(&proxy.address(), &options).start().wait()
}

#[test]
fn a_mismatch_either_way_names_ssl_enabled_and_sends_no_call() {
    let plain = Proxy::start();
    let parts = ["start-up", &plain.address(), "ssl-enabled=false"];
    assert_fails(start(&plain, &[("tls.verify", "false")]), Tls, &parts);

    let secure = Proxy::start_tls(&Identity::self_signed(HOST, false), None);
    let parts = ["start-up", &secure.address(), "ssl-enabled=true"];
    assert_fails(start(&secure, &[("ssl-enabled", "false")]), Tls, &parts);
    assert_eq!([plain, secure].map(|proxy| proxy.seen::<v2::Settings>().len()), [0, 0]);
}

#[test]
fn a_self_signed_certificate_is_refused_until_it_is_trusted_or_the_check_is_off() {
    for marked_as_ca in [false, true] {
        let identity = Identity::self_signed(HOST, marked_as_ca);
        let proxy = Proxy::start_tls(&identity, None);
        assert_fails(start(&proxy, &[]), Tls, &["tls.verify", "tls.ca-file", "ssl-enabled"]);
        let other = Pem::new(&Identity::self_signed(HOST, marked_as_ca).certificate);
        let parts = ["start-up", &proxy.address(), "not trusted", "tls.ca-file"];
        assert_fails(start(&proxy, &[("tls.ca-file", other.path())]), Tls, &parts);

        let own = Pem::new(&identity.certificate);
        start(&proxy, &[("tls.ca-file", own.path())]).unwrap();
        start(&proxy, &[("tls.verify", "false")]).unwrap();
    }
}

#[test]
fn a_wrong_name_is_refused_until_server_name_gives_the_right_one() {
    let (authority, pinned) = (Authority::new(), Identity::self_signed("proxy.test", true));
    let issued = authority.issue("proxy.test");
    for (identity, trusted) in [(&issued, &authority.certificate), (&pinned, &pinned.certificate)] {
        let (proxy, ca) = (Proxy::start_tls(identity, None), Pem::new(trusted));
        let trust = ("tls.ca-file", ca.path());
        assert_fails(start(&proxy, &[trust]), Tls, &[&proxy.address(), "tls.server-name"]);
        start(&proxy, &[trust, ("tls.server-name", "proxy.test")]).unwrap();
    }
}

#[test]
fn an_expired_certificate_points_to_the_clock() {
    let authority = Authority::new();
    let proxy = Proxy::start_tls(&authority.issue_expired(HOST), None);
    let ca = Pem::new(&authority.certificate);
    assert_fails(start(&proxy, &[("tls.ca-file", ca.path())]), Tls, &["clock", "renew"]);
}

#[test]
fn a_certificate_of_version_1_or_without_a_name_must_be_reissued() {
    let authority = Authority::new();
    let nameless = authority.issue_without_names();
    let version_1 = Identity::self_signed_version_1();
    for (identity, cause) in [(&nameless, "no subjectAltName"), (&version_1, "version 1")] {
        let (proxy, ca) = (Proxy::start_tls(identity, None), Pem::new(&authority.certificate));
        let error =
            assert_fails(start(&proxy, &[("tls.ca-file", ca.path())]), Tls, &[cause, "reissue"]);
        assert!(
            !error.message().contains("tls.ca-file")
                && !error.message().contains("tls.server-name")
        );
    }
    let [cert, key] = [&version_1.certificate, &version_1.key].map(|pem| Pem::new(pem));
    let own =
        [("tls.verify", "false"), ("tls.cert-file", cert.path()), ("tls.key-file", key.path())];
    assert_fails(start(&Proxy::start(), &own), Config, &["tls.cert-file", "reissue"]);
}

#[test]
fn a_ca_file_may_be_a_bundle_saved_on_windows() {
    let authority = Authority::new();
    let proxy = Proxy::start_tls(&authority.issue(HOST), None);
    let (own, other) = (&authority.certificate, Authority::new().certificate);
    for bundle in [format!("\u{feff}{own}{other}"), format!("# ours\n{other}\n{}", own.trim_end())]
    {
        let ca = Pem::new(&bundle.replace('\n', "\r\n"));
        start(&proxy, &[("tls.ca-file", ca.path())]).unwrap();
    }
}

#[test]
fn mutual_tls_needs_a_certificate_that_the_server_trusts() {
    let authority = Authority::new();
    let proxy = Proxy::start_tls(&authority.issue(HOST), Some(&authority));
    let ca = Pem::new(&authority.certificate);
    let trust = ("tls.ca-file", ca.path());
    let start_as = |identity: Identity| {
        let (cert, key) = (Pem::new(&identity.certificate), Pem::new(&identity.key));
        start(&proxy, &[trust, ("tls.cert-file", cert.path()), ("tls.key-file", key.path())])
    };
    let parts = ["start-up", &proxy.address(), "tls.cert-file", "tls.key-file"];
    assert_fails(start(&proxy, &[trust]), Tls, &parts);
    assert_fails(start_as(Authority::new().issue("stranger.test")), Tls, &parts);
    start_as(authority.issue("client.test")).unwrap();
}

#[test]
fn an_unusable_pem_file_is_named_with_its_option_and_never_quoted() {
    let authority = Authority::new();
    let (proxy, identity) = (Proxy::start_tls(&authority.issue(HOST), None), authority.issue("a"));
    let [ca, cert, key] =
        [&authority.certificate, &identity.certificate, &identity.key].map(|pem| Pem::new(pem));
    let good =
        [("tls.ca-file", ca.path()), ("tls.cert-file", cert.path()), ("tls.key-file", key.path())];
    let garbled = |label: &str| {
        Pem::new(&format!("-----BEGIN {label}-----\nMARKERAA\n-----END {label}-----\n"))
    };
    let files = [Pem::new(""), Pem::new("MARKER"), garbled("CERTIFICATE"), garbled("PRIVATE KEY")];
    let missing = format!("{}.missing", ca.path());
    for (option, _) in good {
        for path in files.iter().map(Pem::path).chain([missing.as_str()]) {
            let started = start(&proxy, &[&good[..], &[(option, path)]].concat());
            let error = assert_fails(started, Config, &[option, path]);
            assert!(!error.message().contains("MARKER"), "{error}");
        }
    }
    let huge = Pem::new(&" ".repeat((4 << 20) + 1));
    assert_fails(start(&proxy, &[("tls.ca-file", huge.path())]), Config, &["over 4MB"]);
    let other_key = Pem::new(&authority.issue("b").key);
    let started = start(&proxy, &[&good[..], &[("tls.key-file", other_key.path())]].concat());
    assert_fails(started, Config, &["tls.key-file", other_key.path()]);
}
