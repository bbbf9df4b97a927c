//! TLS for clients that trust the certificates which a user names.
//!
//! rustls alone refuses two things that curl and Go take: a server's own certificate as the one to trust, and a client
//! certificate of X.509 version 1.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, InconsistentKeys, RootCertStore, SignatureScheme,
};
use rustls_platform_verifier::BuilderVerifierExt;
use webpki::{EndEntityCert, KeyUsage};

use super::text_file;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Pem {
    Text(String),
    /// Read for each connection, so that a renewed certificate is used.
    File(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Trust {
    System,
    /// These certificates, and those that the authorities among them have signed.
    Only(Pem),
    Anything,
}

/// A client's certificate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub certificate: Pem,
    pub key: Pem,
}

#[expect(deprecated, reason = "the other provider, aws-lc, takes minutes to build")]
pub fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// Fails if a certificate or a key cannot be used now. The error quotes neither.
pub fn client_config(trust: &Trust, identity: Option<&Identity>) -> Result<ClientConfig, String> {
    let builder = ClientConfig::builder_with_provider(Arc::new(provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    let builder = match trust {
        Trust::System => builder.with_platform_verifier().map_err(|error| error.to_string())?,
        Trust::Only(pem) => {
            pem.certificates()?;
            builder.dangerous().with_custom_certificate_verifier(Arc::new(Verifier(Some(pem.clone()))))
        }
        Trust::Anything => builder.dangerous().with_custom_certificate_verifier(Arc::new(Verifier(None))),
    };
    let Some(identity) = identity else { return Ok(builder.with_no_client_auth()) };
    identity.load()?;
    Ok(builder.with_client_cert_resolver(Arc::new(identity.clone())))
}

impl Pem {
    pub fn read(&self) -> Result<Cow<'_, str>, String> {
        match self {
            Self::Text(text) => Ok(text.into()),
            Self::File(path) => match std::fs::File::open(path).and_then(text_file::read) {
                Ok(text) => Ok(text.into()),
                Err(error) => Err(format!("cannot read {self:?}: {error}")),
            },
        }
    }

    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        match CertificateDer::pem_slice_iter(self.read()?.as_bytes()).collect::<Result<Vec<_>, _>>() {
            Ok(certificates) if !certificates.is_empty() => Ok(certificates),
            _ => Err(format!("{self:?} has no certificate in PEM")),
        }
    }
}

impl std::fmt::Debug for Pem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Text(_) => f.write_str("the given text"),
            Self::File(path) => write!(f, "{}", path.display()),
        }
    }
}

impl Identity {
    pub fn check(&self) -> Result<(), String> {
        self.load().map(drop)
    }

    fn load(&self) -> Result<CertifiedKey, String> {
        let key = PrivateKeyDer::from_pem_slice(self.key.read()?.as_bytes()).ok();
        let key = key.and_then(|key| ring::sign::any_supported_type(&key).ok()).ok_or_else(|| {
            format!("{:?} has no unencrypted private key in PEM of the type RSA, P-256, P-384 or Ed25519", self.key)
        })?;
        let certified = CertifiedKey::new(self.certificate.certificates()?, key);
        // Any other error means that rustls cannot parse the certificate, which is for the server to judge.
        if certified.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
            return Err("the private key is not that of the client certificate".into());
        }
        Ok(certified)
    }
}

impl ResolvesClientCert for Identity {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.load()
            .inspect_err(|cause| tracing::warn!("connecting with no client certificate: {cause}"))
            .ok()
            .map(Arc::new)
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// `None` trusts any server.
#[derive(Debug)]
struct Verifier(Option<Pem>);

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(pem) = &self.0 else { return Ok(ServerCertVerified::assertion()) };
        let trusted = pem.certificates().map_err(Error::General)?;
        let parsed = ParsedCertificate::try_from(server)?;
        if trusted.contains(server) {
            match check_alone(server, now) {
                webpki::Error::UnknownIssuer | webpki::Error::CaUsedAsEndEntity => {}
                webpki::Error::CertExpired { .. } => return Err(CertificateError::Expired.into()),
                webpki::Error::CertNotValidYet { .. } => return Err(CertificateError::NotValidYet.into()),
                _ => return Err(CertificateError::InvalidPurpose.into()),
            }
        } else {
            let mut authorities = RootCertStore::empty();
            authorities.add_parsable_certificates(trusted.into_iter().filter(|named| may_sign(named, now)));
            verify_server_cert_signed_by_trust_anchor(&parsed, &authorities, intermediates, now, algorithms().all)?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.0 {
            Some(_) => verify_tls12_signature(message, server, signature, &algorithms()),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.0 {
            Some(_) => verify_tls13_signature(message, server, signature, &algorithms()),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    provider().signature_verification_algorithms
}

/// Verifies a server's certificate with no authority to trust, and returns the first fault. webpki looks at the dates,
/// at whether it is an authority, at its purposes, and only then for an issuer.
fn check_alone(certificate: &CertificateDer<'_>, now: UnixTime) -> webpki::Error {
    let verified = EndEntityCert::try_from(certificate).and_then(|certificate| {
        certificate.verify_for_usage(&[], &[], &[], now, KeyUsage::server_auth(), None, None).map(drop)
    });
    verified.err().unwrap_or(webpki::Error::UnknownIssuer)
}

/// webpki would let any trusted certificate sign others, even a server's own.
fn may_sign(certificate: &CertificateDer<'_>, now: UnixTime) -> bool {
    let fault = match check_alone(certificate, now) {
        webpki::Error::CertExpired { not_after: time, .. }
        | webpki::Error::CertNotValidYet { not_before: time, .. } => check_alone(certificate, time),
        fault => fault,
    };
    !matches!(fault, webpki::Error::UnknownIssuer | webpki::Error::RequiredEkuNotFoundContext(_))
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::time::Duration;

    use super::*;

    const CONFIG: &str = "[req]\ndistinguished_name = name\n[name]\n\
        [authority]\nbasicConstraints = CA:TRUE\nsubjectAltName = DNS:a.test\n\
        [server]\nbasicConstraints = CA:FALSE\nsubjectAltName = DNS:a.test\n";

    struct Files(tempfile::TempDir);

    impl Files {
        /// `ca` has signed `leaf` and `sibling`, and `leaf` has signed `forged`.
        fn new() -> Self {
            let files = Self(tempfile::tempdir().unwrap());
            std::fs::write(files.0.path().join("config"), CONFIG).unwrap();
            let request = "req -config config -newkey rsa:2048 -nodes";
            for name in ["ca", "stranger"] {
                files.openssl(&format!(
                    "{request} -subj /CN=ca -keyout {name}.key -x509 -extensions authority -out {name}.crt"
                ));
            }
            for (name, issuer) in [("leaf", "ca"), ("sibling", "ca"), ("forged", "leaf")] {
                files.openssl(&format!("{request} -subj /CN={name} -keyout {name}.key -out request"));
                files.openssl(&format!(
                    "x509 -req -sha256 -in request -CA {issuer}.crt -CAkey {issuer}.key -set_serial 1 -extfile config -extensions server -out {name}.crt"
                ));
            }
            files
        }

        fn openssl(&self, line: &str) {
            let output = Command::new("openssl").args(line.split(' ')).current_dir(&self.0).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        }

        fn pem(&self, name: &str) -> Pem {
            Pem::File(self.0.path().join(name))
        }

        fn accepts(&self, trusted: &str, server: &str, name: &str, days_later: u64) -> bool {
            let time = UnixTime::since_unix_epoch(Duration::from_secs(UnixTime::now().as_secs() + days_later * 86_400));
            let server = self.pem(&format!("{server}.crt")).certificates().unwrap().remove(0);
            let verifier = Verifier(Some(self.pem(&format!("{trusted}.crt"))));
            verifier.verify_server_cert(&server, &[], &name.try_into().unwrap(), &[], time).is_ok()
        }
    }

    #[test]
    fn a_named_certificate_is_trusted_exactly() {
        let files = Files::new();
        for (trusted, server) in [("ca", "ca"), ("ca", "leaf"), ("leaf", "leaf")] {
            assert!(files.accepts(trusted, server, "a.test", 0), "{server} by {trusted}");
            assert!(!files.accepts(trusted, server, "b.test", 0), "{server} under another name");
            assert!(!files.accepts(trusted, server, "a.test", 400), "{server} after it has expired");
        }
        for (trusted, server) in
            [("ca", "stranger"), ("stranger", "leaf"), ("leaf", "ca"), ("leaf", "sibling"), ("leaf", "forged")]
        {
            assert!(!files.accepts(trusted, server, "a.test", 0), "{server} by {trusted}");
        }
    }

    #[test]
    fn a_file_of_the_wrong_sort_is_named() {
        let files = Files::new();
        let error = |certificate, key| {
            let identity = Identity { certificate: files.pem(certificate), key: files.pem(key) };
            client_config(&Trust::Anything, Some(&identity)).err().unwrap_or_default()
        };
        assert_eq!(error("leaf.crt", "leaf.key"), "");
        assert!(error("leaf.crt", "ca.key").contains("is not that of the client certificate"));
        assert!(error("leaf.key", "leaf.key").ends_with("leaf.key has no certificate in PEM"));
        assert!(error("leaf.crt", "leaf.crt").contains("leaf.crt has no unencrypted private key"));
    }
}
