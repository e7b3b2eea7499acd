//! TLS, with as much checking of the server as libpq does in each `sslmode`.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{Error, Result};

#[derive(Debug)]
struct Verifier {
    /// With none, any certificate passes.
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

fn certificates(path: &std::path::Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    all.map_err(|error| Error::misuse(format_args!("{}: {error}", path.display())))
}

fn roots(mode: &str, file: Option<&str>) -> Result<Option<RootCertStore>> {
    let usual = || Some(std::env::home_dir()?.join(".postgresql/root.crt"));
    let found = match (mode, file.map(PathBuf::from).or_else(usual).filter(|path| path.exists())) {
        ("verify-full", _) if file == Some("system") => rustls_native_certs::load_native_certs().certs,
        _ if file == Some("system") => {
            return Err(Error::misuse("sslrootcert=system needs sslmode=verify-full"));
        }
        ("disable" | "allow" | "prefer", _) | ("require", None) => return Ok(None),
        (_, Some(path)) => certificates(&path)?,
        (_, None) => {
            return Err(Error::misuse(format_args!(
                "sslmode={mode} needs a root certificate; set sslrootcert to a file that exists, or to `system`"
            )));
        }
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found);
    Ok(Some(roots))
}

/// `identity` is the files of a client certificate and its key.
pub(super) fn connector(
    mode: &str,
    root_file: Option<&str>,
    identity: Option<(&str, &str)>,
) -> Result<MakeRustlsConnect> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let verifier = Verifier {
        roots: roots(mode, root_file)?,
        checks_name: mode == "verify-full",
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(Error::misuse)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some((certificate, key)) = identity else {
        return Ok(MakeRustlsConnect::new(builder.with_no_client_auth()));
    };
    let private =
        PrivateKeyDer::from_pem_file(key).map_err(|error| Error::misuse(format_args!("{key}: {error}")))?;
    builder
        .with_client_auth_cert(certificates(certificate.as_ref())?, private)
        .map(MakeRustlsConnect::new)
        .map_err(Error::misuse)
}

type Checked<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(own)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, self.algorithms.all)?;
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        crypto::verify_tls12_signature(message, own, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        crypto::verify_tls13_signature(message, own, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
