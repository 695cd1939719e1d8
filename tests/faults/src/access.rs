//! How a run's servers are secured, and how its clients reach them.

use std::{fs, process::Command, sync::Arc};

use anyhow::ensure;
use hyper::body::Body;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tempfile::TempDir;
use waypost_client::ClientBuilder;

use crate::lab::{self, HTTP_PORT};

pub(crate) const ROOT_SECRET: &str = "the-root-token-of-the-fault-suite";

pub(crate) type HttpClient<B> = Client<HttpsConnector<HttpConnector>, B>;

/// The files of a run that has tokens and TLS, or `None` for a run that has neither.
pub(crate) struct Access(Option<TempDir>);

impl Access {
    pub(crate) fn open() -> Self {
        Self(None)
    }

    /// Makes the secrets, an authority, and one certificate for all hosts.
    pub(crate) fn secured() -> anyhow::Result<Self> {
        let folder = TempDir::new()?;
        fs::write(folder.path().join("root"), ROOT_SECRET)?;
        fs::write(folder.path().join("cluster"), "the-cluster-secret-of-the-fault-suite")?;
        let names = (0..lab::RELAY_HOSTS.end).map(|host| format!("IP:{},DNS:{}", lab::ip(host), lab::host_name(host)));
        let names = names.collect::<Vec<_>>().join(",");
        let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        let leaf = format!("-CA ca -CAkey ca-key -addext basicConstraints=CA:FALSE -addext subjectAltName={names}");
        for words in [
            format!("{new} -subj /CN=ca -keyout ca-key -out ca"),
            format!("{new} {leaf} -subj /CN=host -keyout key -out cert"),
        ] {
            let output = Command::new("openssl")
                .current_dir(&folder)
                .args(words.split(' '))
                .output()?;
            ensure!(
                output.status.success(),
                "openssl: {}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
        Ok(Self(Some(folder)))
    }

    pub(crate) fn is_secured(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn url(&self, host: usize) -> String {
        format!(
            "{}://{}:{HTTP_PORT}",
            if self.is_secured() { "https" } else { "http" },
            lab::ip(host)
        )
    }

    /// Returns the flags that secure the host's member or relay.
    pub(crate) fn flags(&self, host: usize) -> Vec<String> {
        let Some(folder) = &self.0 else {
            return vec!["--insecure".into()];
        };
        let secrets: &[_] = if lab::is_relay(host) {
            &[("token-file", "root")]
        } else {
            &[("root-token-file", "root"), ("cluster-secret-file", "cluster")]
        };
        let files = [("tls-ca", "ca"), ("tls-cert", "cert"), ("tls-key", "key")]
            .iter()
            .chain(secrets);
        files
            .map(|(flag, file)| format!("--{flag}={}", folder.path().join(file).display()))
            .collect()
    }

    /// Returns a plain HTTP client that never repeats a request, so that an answer says what became of one attempt.
    #[allow(deprecated, reason = "ring is the provider that the client crate uses")]
    pub(crate) fn http<B: Body<Data: Send> + Send>(&self) -> anyhow::Result<HttpClient<B>> {
        let mut authorities = RootCertStore::empty();
        if let Some(folder) = &self.0 {
            authorities.add(CertificateDer::from_pem_file(folder.path().join("ca"))?)?;
        }
        let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(authorities)
            .with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.enforce_http(false);
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        Ok(Client::builder(TokioExecutor::new())
            .retry_canceled_requests(false)
            .build(connector))
    }

    /// Returns the builder of a Waypost client for `hosts`.
    pub(crate) fn client(&self, hosts: impl IntoIterator<Item = usize>, secret: &str) -> ClientBuilder {
        let builder = waypost_client::Client::builder(hosts.into_iter().map(|host| self.url(host)));
        match &self.0 {
            Some(folder) => builder.tls_ca(folder.path().join("ca")).token(secret),
            None => builder,
        }
    }
}
