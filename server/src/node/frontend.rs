//! Runs the side of a server that faces clients. Members and relays share it.

use std::{
    convert::Infallible,
    io,
    net::{SocketAddr, UdpSocket},
    sync::Arc,
};

use tokio::{
    net::TcpListener,
    runtime::{Builder, Handle, Runtime},
    signal::unix::{Signal, SignalKind, signal},
    time::sleep,
};

use super::process_metrics;
use crate::{
    consul::{self, AgentRoutes, ConsulApi, ConsulConfig},
    dns,
    feed::Condition,
    http::{self, ForeignApi, ForeignHandler, HttpConfig},
    limits::QUORUM_CHECK_INTERVAL,
    net::{ConnectionLimiter, Security, listen, listen_udp, raise_file_limit},
    runtime::exit_now,
    service::{Backend, Capacity, Service, register_gauges},
    tools::{signals::Stop, systemd},
};

pub(crate) struct FrontendConfig {
    pub(crate) listen: SocketAddr,
    pub(crate) dns_listen: Option<SocketAddr>,
    pub(crate) consul_listen: Option<SocketAddr>,
    pub(crate) consul: ConsulFrontend,
    pub(crate) http: HttpConfig,
}

/// How a server speaks Consul's API.
pub(crate) struct ConsulFrontend {
    pub(crate) api: ConsulConfig,
    /// The secret of the requests that have none.
    pub(crate) default_secret: Option<String>,
    pub(crate) agent: Option<Arc<dyn AgentRoutes>>,
}

/// The threads and sockets of a server that has not begun to serve.
pub(super) struct Frontend {
    /// This runtime serves requests.
    requests: Runtime,
    /// This runtime sends streams and answers DNS over TCP, so that no request queues behind thousands of watchers.
    fan_out: Runtime,
    stop: Stop,
    hangups: Signal,
    http: TcpListener,
    dns: Option<(UdpSocket, TcpListener)>,
    consul: Option<TcpListener>,
    consul_frontend: ConsulFrontend,
    pub(super) http_config: HttpConfig,
}

impl Frontend {
    /// Starts the threads, takes over the signals, and binds the sockets.
    pub(super) fn bind(config: FrontendConfig) -> anyhow::Result<Self> {
        raise_file_limit();
        let requests = Builder::new_multi_thread()
            .thread_name("requests")
            .enable_all()
            .build()?;
        let fan_out = Builder::new_multi_thread()
            .thread_name("fan-out")
            .on_thread_start(lower_priority)
            .enable_all()
            .build()?;
        let _entered = requests.enter();
        Ok(Self {
            hangups: signal(SignalKind::hangup())?,
            stop: Stop::listen()?,
            http: listen(config.listen, "--listen")?,
            dns: config.dns_listen.map(bind_dns).transpose()?,
            consul: config
                .consul_listen
                .map(|address| listen(address, "--consul-listen"))
                .transpose()?,
            consul_frontend: config.consul,
            http_config: config.http,
            requests,
            fan_out,
        })
    }

    /// Returns the runtime that serves requests.
    pub(super) fn runtime(&self) -> Handle {
        self.requests.handle().clone()
    }

    pub(super) fn http_address(&self) -> io::Result<SocketAddr> {
        self.http.local_addr()
    }

    /// Serves until a signal asks it to stop, and then ends the process.
    ///
    /// It stops in this order: it runs `before_closing`, lets its clients go, and runs `before_exit`. A second signal
    /// skips to `before_exit`.
    pub(super) fn serve(
        self,
        backend: Backend,
        security: Arc<Security>,
        before_closing: impl Future<Output = ()>,
        before_exit: impl Future<Output = ()>,
    ) -> anyhow::Result<Infallible> {
        let Self {
            requests,
            fan_out,
            mut stop,
            hangups,
            http,
            dns,
            consul,
            consul_frontend,
            http_config,
        } = self;
        let _entered = requests.enter();
        start_reloader(security.clone(), hangups)?;
        let feed = backend.feed().clone();
        fan_out.spawn(feed.clone().run_dispatcher());
        let limiter = ConnectionLimiter::new(http, http_config.max_connections);
        let capacity = Capacity {
            connections: limiter.capacity(),
            requests: http_config.max_http2_requests,
        };
        let service = Service::start(backend, security.clone(), capacity);
        register_gauges(&service);
        process_metrics::register();
        tokio::spawn(notify_when_ready(service.clone()));
        if let Some((udp, tcp)) = dns {
            let datacenter = consul.as_ref().map(|_| &*consul_frontend.api.datacenter);
            fan_out.spawn(dns::start(&service, datacenter, udp, tcp, lower_priority)?);
        }
        let consul = consul.map(|listener| limiter.shared_with(listener));
        let server = http::Server::start(
            service.clone(),
            http_config,
            consul_api(&service, consul_frontend),
            security,
            limiter,
            fan_out.handle().clone(),
        );
        if let Some(limiter) = consul {
            server.serve_foreign(limiter);
        }

        requests.block_on(async {
            stop.asked().await;
            tracing::info!("stopping");
            let gracefully = async {
                before_closing.await;
                feed.set_condition(Condition::Stopping);
                server.stop().await;
            };
            tokio::select! {
                () = gracefully => {}
                () = stop.asked() => {}
            }
            before_exit.await;
        });
        tracing::info!("stopped");
        exit_now(0)
    }
}

/// Tells systemd once a member passes `/readyz`, so that a rolling restart can wait for that. A relay is ready as soon as it
/// has a copy, because its clients must be able to start while the group is down.
async fn notify_when_ready(service: Arc<Service>) {
    while service.check_ready().is_err() && !(service.proxy().is_some() && service.has_copy()) {
        sleep(QUORUM_CHECK_INTERVAL).await;
    }
    systemd::notify_ready();
}

/// Describes Consul's API to the HTTP server. Front ends do not know each other, so they are joined here.
fn consul_api(service: &Arc<Service>, config: ConsulFrontend) -> ForeignApi {
    let handler = |api: ConsulApi| -> ForeignHandler {
        let api = Arc::new(api);
        Box::new(move |who, head, write| {
            let api = api.clone();
            Box::pin(async move { api.answer(&who, &head, write).await })
        })
    };
    ForeignApi {
        label: "consul",
        secret: consul::secret,
        default_secret: config.default_secret,
        answer: handler(ConsulApi::new(service.clone(), config.api, config.agent)),
        answer_forwarded: handler(ConsulApi::for_relays(service.clone())),
        refusal: consul::refusal,
    }
}

/// Binds TCP first, so that UDP gets the same port if the system chooses one.
fn bind_dns(address: SocketAddr) -> anyhow::Result<(UdpSocket, TcpListener)> {
    let tcp = listen(address, "--dns-listen")?;
    Ok((listen_udp(tcp.local_addr()?, "--dns-listen")?, tcp))
}

/// Starts the thread that reads the secrets and certificates again, at intervals and on SIGHUP.
fn start_reloader(security: Arc<Security>, mut hangups: Signal) -> io::Result<()> {
    let reloader = std::thread::Builder::new()
        .name("reload".into())
        .spawn(move || security.run_reloader())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            tracing::info!("got SIGHUP; reading the secrets and certificates again");
            reloader.thread().unpark();
        }
    });
    Ok(())
}

/// Lowers this thread's priority, so that no write waits for a core while its watchers are being told.
fn lower_priority() {
    // On other systems a priority belongs to the whole process.
    if cfg!(target_os = "linux") {
        let _ = rustix::process::nice(5);
    }
}
