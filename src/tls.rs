//! Builds rustls configurations. No setting disables certificate verification.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::Uri;
use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, ServerConfig};

/// Each message includes its cause, so no variant has a `source`.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("{path} holds no usable certificate ({cause}); specify a PEM file")]
    UnreadableCertificate { path: PathBuf, cause: pem::Error },
    #[error("{path} holds no usable certificate ({cause}); specify a PEM file")]
    InvalidCertificate { path: PathBuf, cause: rustls::Error },
    #[error("{path} holds no usable private key ({cause}); specify a PEM file")]
    UnreadableKey { path: PathBuf, cause: pem::Error },
    #[error("`tls.key` ({key_path}) does not match `tls.cert` ({chain_path}): {cause}")]
    KeyMismatch { key_path: PathBuf, chain_path: PathBuf, cause: rustls::Error },
    #[error("cannot configure TLS: {0}")]
    UnsupportedVersions(rustls::Error),
}

/// The certificate authorities that a client trusts: `ca_file`, and either those in `SSL_CERT_FILE` and
/// `SSL_CERT_DIR` or, if neither variable is set, the system's.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TrustedRoots {
    cert_file: Option<PathBuf>,
    /// A list of directories, separated as in `PATH`.
    cert_directories: Option<PathBuf>,
    ca_file: Option<PathBuf>,
}

impl TrustedRoots {
    pub fn new(env: &BTreeMap<String, String>, ca_file: Option<PathBuf>) -> Self {
        Self {
            cert_file: env.get("SSL_CERT_FILE").map(PathBuf::from),
            cert_directories: env.get("SSL_CERT_DIR").map(PathBuf::from),
            ca_file,
        }
    }

    /// Blocks to read the certificates.
    pub fn build_client_config(&self) -> Result<ClientConfig, TlsError> {
        let mut root_store = RootCertStore::empty();
        root_store.add_parsable_certificates(self.read_default_roots());
        if let Some(path) = &self.ca_file {
            for certificate in read_certificates(path)? {
                root_store
                    .add(certificate)
                    .map_err(|cause| TlsError::InvalidCertificate { path: path.clone(), cause })?;
            }
        }
        let builder = ClientConfig::builder_with_provider(get_crypto_provider())
            .with_safe_default_protocol_versions()
            .map_err(TlsError::UnsupportedVersions)?;
        Ok(builder.with_root_certificates(root_store).with_no_client_auth())
    }

    fn read_default_roots(&self) -> Vec<CertificateDer<'static>> {
        if self.cert_file.is_none() && self.cert_directories.is_none() {
            return load_native_certs().certs;
        }
        let mut certificates = load_certs_from_paths(self.cert_file.as_deref(), None).certs;
        for directory in self.cert_directories.iter().flat_map(std::env::split_paths) {
            certificates.extend(load_certs_from_paths(None, Some(&directory)).certs);
        }
        certificates
    }
}

/// Blocks to read the two PEM files.
pub fn build_server_config(chain_path: &Path, key_path: &Path) -> Result<ServerConfig, TlsError> {
    let chain = read_certificates(chain_path)?;
    let key = PrivateKeyDer::from_pem_file(key_path)
        .map_err(|cause| TlsError::UnreadableKey { path: key_path.into(), cause })?;
    let mut config = ServerConfig::builder_with_provider(get_crypto_provider())
        .with_safe_default_protocol_versions()
        .map_err(TlsError::UnsupportedVersions)?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .map_err(|cause| TlsError::KeyMismatch {
            key_path: key_path.into(),
            chain_path: chain_path.into(),
            cause,
        })?;
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(config)
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let build_error = |cause| TlsError::UnreadableCertificate { path: path.into(), cause };
    let certificates: Vec<_> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(build_error)?;
    if certificates.is_empty() {
        return Err(build_error(pem::Error::NoItemsFound));
    }
    Ok(certificates)
}

fn get_crypto_provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

/// Whether a response from `url` cannot be modified in transit: it uses HTTPS, or HTTP on loopback.
pub fn is_secure_url(url: &str) -> bool {
    url.parse().is_ok_and(|url: Uri| match url.scheme_str() {
        Some("http") => is_loopback(get_host(&url)),
        scheme => scheme == Some("https"),
    })
}

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// The host of `url`, without the brackets of an IPv6 address.
pub fn get_host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_secure_only_on_loopback() {
        for url in ["https://example.com", "http://LOCALHOST:1", "http://127.0.0.2/a", "http://[::1]:80"] {
            assert!(is_secure_url(url), "{url}");
        }
        for url in ["http://example.com", "http://localhost.example.com", "ftp://localhost", "localhost"] {
            assert!(!is_secure_url(url), "{url}");
        }
    }
}
