//! A throwaway certificate for `localhost`, which is its own CA.

use tempfile::TempDir;

pub struct TestCertificate {
    pub cert_file: String,
    pub key_file: String,
    _folder: TempDir,
}

impl TestCertificate {
    pub fn generate() -> Self {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let folder = TempDir::new().unwrap();
        let write = |name: &str, pem: String| {
            let path = folder.path().join(name);
            std::fs::write(&path, pem).unwrap();
            path.to_str().unwrap().to_owned()
        };
        let cert_file = write("cert.pem", made.cert.pem());
        let key_file = write("key.pem", made.signing_key.serialize_pem());
        Self { cert_file, key_file, _folder: folder }
    }
}
