//! Services, clusters and rollouts that keep themselves current.

use std::{fmt, sync::Arc};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use waypost_api::{Candidate, ClusterQuery, NameError, RolloutQuery, ServiceQuery, ViewPatch, ViewQuery, ViewTracker};

use crate::{Client, Delivery, Error, Mirror, Pending, Sections};

/// A view that follows changes. It is computed here, from a [`Mirror`] of its sections, so it
/// outlasts an outage and starts from the cache as a mirror does.
///
/// ```no_run
/// # async fn run(client: waypost_client::Client) -> Result<(), waypost_client::Error> {
/// let mut shop = client.cluster("shop").await?;
/// loop {
///     for (name, replicaset) in &shop.get().replicasets {
///         println!("{name}: {:?}", replicaset.master);
///     }
///     shop.changed().await;
/// }
/// # }
/// ```
pub struct Live<Q: ViewQuery> {
    shared: Arc<Shared<Q>>,
    /// The sections as they were when [`Live::changed`] last returned.
    seen: Sections,
}

struct Shared<Q: ViewQuery> {
    mirror: Mirror,
    query: Q,
    /// The view, and the sections that it is of. It is brought up to date only when it is asked
    /// for, so a burst of commits costs one update.
    tracked: Mutex<(Sections, ViewTracker<Q>)>,
    /// The same, for readers that find nothing new and so need no lock.
    computed: ArcSwapOption<(Sections, Arc<Q::View>)>,
}

impl<Q: ViewQuery> Live<Q> {
    /// The view as it is now. It never waits for the network. A service or cluster with no sections is empty.
    pub fn get(&self) -> Arc<Q::View> {
        self.view_of(self.shared.mirror.sections())
    }

    /// Returns the view of `sections`, which must come from this view's mirror.
    pub(crate) fn view_of(&self, sections: Sections) -> Arc<Q::View> {
        if let Some((computed_from, view)) = self.shared.computed.load().as_deref()
            && computed_from.has_same_sections(&sections)
        {
            return view.clone();
        }
        let (tracked, tracker) = &mut *self.shared.tracked.lock();
        if !tracked.has_same_sections(&sections) {
            // A view that nobody else holds is edited in place.
            self.shared.computed.store(None);
            for (name, section) in sections.changes_since(tracked) {
                tracker.note(name, section);
            }
            tracker.settle(&mut ViewPatch::default());
            tracked.clone_from(&sections);
        }
        let view = tracker.view().clone();
        self.shared.computed.store(Some(Arc::new((sections, view.clone()))));
        view
    }

    /// Waits until one of the view's sections has changed since this last returned, or since the
    /// start. Cancelling it loses nothing.
    pub async fn changed(&mut self) {
        self.shared
            .mirror
            .wait_until(|now, _| !now.has_same_sections(&self.seen))
            .await;
        self.seen = self.shared.mirror.sections();
    }

    /// The mirror that feeds it, which knows its cursor and whether it is live.
    pub fn mirror(&self) -> &Mirror {
        &self.shared.mirror
    }
}

impl<Q: ViewQuery> Clone for Live<Q> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            seen: self.seen.clone(),
        }
    }
}

impl<Q: ViewQuery + fmt::Debug> fmt::Debug for Live<Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Live")
            .field("query", &self.shared.query)
            .field("mirror", self.mirror())
            .finish()
    }
}

/// A [`Live`] view that starts when it is awaited.
#[derive(Clone, Debug)]
#[must_use = "a view does not start until it is awaited"]
pub struct LiveBuilder<Q> {
    client: Client,
    pub(crate) query: Result<Q, Error>,
    delivery: Delivery,
    subscriber: Option<String>,
}

impl Client {
    fn live<Q>(&self, name: &str, query: fn(&str) -> Result<Q, NameError>) -> LiveBuilder<Q> {
        let query = query(name).map_err(|why| Error::Invalid(format!("{name:?} is not a name: {why}")));
        LiveBuilder {
            client: self.clone(),
            query,
            delivery: Delivery::default(),
            subscriber: None,
        }
    }

    /// Follows the endpoints of a service that are healthy and not drained.
    pub fn service(&self, name: impl AsRef<str>) -> LiveBuilder<ServiceQuery> {
        self.live(name.as_ref(), ServiceQuery::new)
    }

    /// Follows a cluster: its replicasets, their masters, and what is wrong with it.
    pub fn cluster(&self, name: impl AsRef<str>) -> LiveBuilder<ClusterQuery> {
        self.live(name.as_ref(), ClusterQuery::new)
    }

    /// Follows who has applied the section `name`.
    pub fn rollout(&self, name: impl AsRef<str>) -> LiveBuilder<RolloutQuery> {
        self.live(name.as_ref(), RolloutQuery::new)
    }
}

impl<Q> LiveBuilder<Q> {
    fn edit(mut self, change: impl FnOnce(&mut Q)) -> Self {
        if let Ok(query) = &mut self.query {
            change(query);
        }
        self
    }

    /// Sets how the view learns of changes.
    pub fn delivery(self, delivery: Delivery) -> Self {
        Self { delivery, ..self }
    }
}

impl LiveBuilder<ServiceQuery> {
    /// Keeps only the endpoints that have this tag, and every tag that was given before.
    pub fn tag(self, tag: impl Into<String>) -> Self {
        self.edit(|query| query.tags.push(tag.into()))
    }

    /// Sets the name under which the view's mirror acknowledges the service, so that `waypost drain --wait` waits for
    /// this program. Acknowledge a cursor that you read before the view:
    ///
    /// ```no_run
    /// # async fn run(client: waypost_client::Client) -> Result<(), waypost_client::Error> {
    /// let mut web = client.service("web").subscriber("router-1").await?;
    /// loop {
    ///     let cursor = web.mirror().cursor();
    ///     println!("now using {:?}", web.get().endpoints);
    ///     web.mirror().acknowledge("services/web", cursor.commit()).await?;
    ///     web.changed().await;
    /// }
    /// # }
    /// ```
    pub fn subscriber(self, name: impl Into<String>) -> Self {
        Self {
            subscriber: Some(name.into()),
            ..self
        }
    }

    /// Includes the unhealthy and the draining endpoints.
    pub fn all(self) -> Self {
        self.edit(|query| query.all = true)
    }

    /// Shows each external address in the place of the address.
    pub fn external(self) -> Self {
        self.edit(|query| query.external = true)
    }
}

impl LiveBuilder<ClusterQuery> {
    /// Includes the buckets that each replicaset holds.
    pub fn buckets(self) -> Self {
        self.edit(|query| query.buckets = true)
    }

    /// Shows each external address in the place of the address.
    pub fn external(self) -> Self {
        self.edit(|query| query.external = true)
    }
}

impl LiveBuilder<RolloutQuery> {
    /// Sets how many subscribers must have applied the section for the rollout to be done. The
    /// default is 1.
    pub fn expect(self, subscribers: u64) -> Self {
        self.edit(|query| query.expect = subscribers)
    }
}

impl<Q: ViewQuery + Send + 'static> IntoFuture for LiveBuilder<Q> {
    type Output = Result<Live<Q>, Error>;
    type IntoFuture = Pending<Live<Q>>;

    fn into_future(self) -> Pending<Live<Q>> {
        Box::pin(async move {
            let query = self.query?;
            let prefixes = query.prefixes();
            let (candidates, plain): (Vec<_>, Vec<_>) = prefixes
                .iter()
                .partition(|prefix| Candidate::section_of(prefix.as_str()).is_some());
            let mut mirror = self.client.mirror_of(plain).delivery(self.delivery);
            mirror.wants_candidates = !candidates.is_empty();
            if let Some(name) = self.subscriber {
                mirror = mirror.subscriber(name);
            }
            let mirror = mirror.await?;
            let seen = mirror.sections();
            Ok(Live {
                shared: Arc::new(Shared {
                    mirror,
                    tracked: Mutex::new((Sections::default(), ViewTracker::new(query.clone()))),
                    query,
                    computed: ArcSwapOption::empty(),
                }),
                seen,
            })
        })
    }
}
