//! The listener's TLS certificate, which is reloaded when its files change.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::config::{Config, Tls};
use crate::os::{FileFingerprint, get_file_fingerprint};
use crate::tls::{self, TlsError};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct TlsCertificate {
    chain_path: PathBuf,
    key_path: PathBuf,
    /// Of the chain and the key, at the last attempt to load them.
    fingerprints: Mutex<[FileFingerprint; 2]>,
    acceptor: Mutex<TlsAcceptor>,
}

impl TlsCertificate {
    pub fn load_files(config: &Config, settings: &Tls) -> Result<Self, TlsError> {
        let chain_path = config.resolve_path(&settings.cert);
        let key_path = config.resolve_path(&settings.key);
        let fingerprints = [get_file_fingerprint(&chain_path), get_file_fingerprint(&key_path)];
        let acceptor = TlsAcceptor::from(Arc::new(tls::build_server_config(&chain_path, &key_path)?));
        Ok(Self { chain_path, key_path, fingerprints: fingerprints.into(), acceptor: acceptor.into() })
    }

    /// If the changed files are invalid, as they are between the two writes of a renewal, the previous
    /// certificate stays in use.
    pub fn reload_if_changed(&self) {
        let fingerprints = [get_file_fingerprint(&self.chain_path), get_file_fingerprint(&self.key_path)];
        if std::mem::replace(&mut *self.fingerprints.lock(), fingerprints) == fingerprints {
            return;
        }
        match tls::build_server_config(&self.chain_path, &self.key_path) {
            Ok(server_config) => *self.acceptor.lock() = Arc::new(server_config).into(),
            Err(error) => {
                tracing::warn!("cannot reload the TLS certificate, so the previous one stays in use: {error}")
            }
        }
    }

    /// Performs the TLS handshake. Returns `None` if it fails or times out.
    pub async fn accept_connection(&self, stream: TcpStream) -> Option<TlsStream<TcpStream>> {
        let handshake = self.acceptor.lock().accept(stream);
        tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await.ok()?.ok()
    }
}
