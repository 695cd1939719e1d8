//! Opens connections to a database, and holds the credentials for them.

use std::{io, path::PathBuf, sync::Arc};

use anyhow::anyhow;
use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;
use waypost_api::Address;
use waypost_client::{files::Reloaded, tls_config};

use super::Probe;
use crate::tools::files::decode;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// The user that a sidecar logs in as. The password's file is read again when it changes.
pub(crate) struct Login {
    pub(super) user: Option<String>,
    password: Option<Reloaded<String>>,
}

impl Login {
    pub(crate) fn new(user: Option<String>, password_file: Option<PathBuf>) -> anyhow::Result<Self> {
        let load = |path: PathBuf| {
            let paths = vec![path.clone()];
            let parse = move |files: &[Vec<u8>]| parse_password(&files[0]).map_err(|why| format!("{path:?}: {why}"));
            Reloaded::new("the database's password", paths, parse).map_err(|why| anyhow!(why))
        };
        Ok(Self {
            user,
            password: password_file.map(load).transpose()?,
        })
    }

    pub(super) fn password(&self) -> Option<Arc<String>> {
        self.password.as_ref().map(Reloaded::get_fresh)
    }
}

/// Returns the file's one line that is not blank, without the white space at its ends.
fn parse_password(file: &[u8]) -> Result<String, String> {
    let text = decode(file).map_err(|error| error.to_string())?;
    match text.trim() {
        "" => Err("it holds no password".into()),
        lines if lines.contains(['\n', '\r']) => Err("it has several lines, and must hold only the password".into()),
        password => Ok(password.into()),
    }
}

/// The TLS settings for a database. Their files are read again when they change.
pub(crate) struct Tls {
    config: Reloaded<Arc<ClientConfig>>,
    server_name: ServerName<'static>,
}

impl Tls {
    /// Trusts `authorities`, or else the system's. `identity` has the files of the client's certificate and its key.
    pub(crate) fn new(
        server_name: ServerName<'static>,
        authorities: Option<PathBuf>,
        identity: Option<[PathBuf; 2]>,
    ) -> anyhow::Result<Self> {
        let paths = authorities.iter().chain(identity.iter().flatten()).cloned().collect();
        let parse = move |files: &[Vec<u8>]| {
            let trusted = authorities.as_deref().map(|path| (path, &files[0][..]));
            let mut config = tls_config(trusted).map_err(|error| error.to_string())?;
            if let (Some([chain_path, key_path]), [.., chain, key]) = (&identity, files) {
                let chain: Vec<_> = CertificateDer::pem_slice_iter(chain).flatten().collect();
                let key =
                    PrivateKeyDer::from_pem_slice(key).map_err(|_| format!("{key_path:?} holds no key in PEM"))?;
                let pair = CertifiedKey::from_der(chain, key, config.crypto_provider())
                    .map_err(|error| format!("{chain_path:?} is no certificate in PEM for {key_path:?}: {error}"))?;
                config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(pair));
            }
            Ok(Arc::new(config))
        };
        let config = Reloaded::new("the database's certificates", paths, parse).map_err(|why| anyhow!(why))?;
        Ok(Self { config, server_name })
    }
}

/// Says where a database is, and how to get in.
pub(crate) struct Dialer {
    pub(crate) address: Address,
    pub(crate) login: Login,
    pub(crate) tls: Option<Tls>,
}

impl Dialer {
    pub(super) async fn connect(&self) -> Result<Box<dyn Stream>, Probe> {
        let stream = TcpStream::connect(self.address.as_str()).await.map_err(failure_of)?;
        stream.set_nodelay(true).map_err(failure_of)?;
        let Some(tls) = &self.tls else {
            return Ok(Box::new(stream));
        };
        let connector = TlsConnector::from(Arc::clone(&*tls.config.get_fresh()));
        let stream = connector.connect(tls.server_name.clone(), stream).await;
        Ok(Box::new(stream.map_err(failure_of)?))
    }
}

/// Says what an error on a connection shows about the database.
pub(super) fn failure_of(error: io::Error) -> Probe {
    match error.kind() {
        io::ErrorKind::ConnectionRefused => Probe::Stopped("it refuses connections".into()),
        io::ErrorKind::InvalidData => Probe::Refused(format!("TLS failed (see --db-ca and --db-server-name): {error}")),
        _ => Probe::Silent(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_the_same_however_its_file_was_saved() {
        let files: [&[u8]; 5] = [
            b"#p w",
            b"#p w\n",
            b"\xef\xbb\xbf#p w \r\n\r\n",
            b"\n#p w\r",
            b"\xff\xfe#\0p\0 \0w\0\n\0",
        ];
        for file in files {
            assert_eq!(parse_password(file).as_deref(), Ok("#p w"));
        }
        assert!(parse_password(b" \n").is_err() && parse_password(b"a\nb\n").is_err());
    }
}
