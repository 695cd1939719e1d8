//! A member's certificate, and whom it trusts.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, anyhow};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::reload::Reloaded;

pub(crate) struct TlsFiles {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
    /// The authorities of the other members' certificates. With none, they are the system's.
    pub(crate) authorities: Option<PathBuf>,
}

/// It is replaced whole, so a connection never meets a certificate with another's key.
pub(crate) struct Tls {
    pub(crate) acceptor: TlsAcceptor,
    pub(crate) connector: TlsConnector,
}

impl TlsFiles {
    pub(super) fn load(self) -> anyhow::Result<Reloaded<Tls>> {
        let paths = [&self.certificate, &self.key].into_iter().chain(&self.authorities).cloned().collect();
        Reloaded::new("the TLS certificate", paths, Box::new(move |contents| self.parse(contents)))
    }

    fn parse(&self, contents: &[Vec<u8>]) -> anyhow::Result<Tls> {
        let Self { certificate, key, authorities } = self;
        // A parser's own message could quote the file.
        let chain = CertificateDer::pem_slice_iter(&contents[0]).collect::<Result<Vec<_>, _>>().ok();
        let chain = chain
            .filter(|chain| !chain.is_empty())
            .with_context(|| format!("{certificate:?} holds no certificate in PEM"))?;
        let private = PrivateKeyDer::from_pem_slice(&contents[1])
            .map_err(|_| anyhow!("{key:?} holds no unencrypted private key in PEM"))?;
        let client = waypost_client::tls_config(authorities.as_deref().zip(contents.get(2).map(Vec::as_slice)))?;
        let mut server = ServerConfig::builder_with_provider(client.crypto_provider().clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, private)
            .with_context(|| format!("{key:?} is not a usable key for {certificate:?}"))?;
        server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Tls { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }
}
