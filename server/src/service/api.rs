//! The [`Service`], through which every front end reaches the rest of the server.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;
use waypost_api::{Code, Cursor, Name, NameList, Prefix, Prefixes, Section, Status, Usage, Written};

use super::{
    admission::{Admission, Capacity},
    answers::{Answer, AnswerKey, Answers, Source},
    authentication::{self, Credentials},
    backend::Backend,
    backups::BackupApi,
    catalog::Catalog,
    directory::Directory,
    expiry,
    history::HistoryApi,
    keys::KeyApi,
    leases::LeaseApi,
    listings::{ListingApi, ListingLookup, Listings},
    members::MemberApi,
    named_metrics,
    names::{self, NameQuery},
    principal::Principal,
    proxy::Proxy,
    reads::ReadOptions,
    refusals::RefusalLog,
    session::Session,
    start::Start,
    tokens::TokenApi,
    turns::Turns,
    usage,
    view::Subject,
    view_cache::ViewCache,
    view_watch::{Seen, ViewWatch},
    watch::Watch,
    writes::{self, WriteRequest},
};
use crate::{
    error::ApiError,
    feed::{Condition, Snapshot},
    limits::{QUORUM_CHECK_INTERVAL, SMALL_ANSWER_BYTES},
    net::Security,
};

/// Waypost's API, for a member or a relay.
///
/// - **Every request** starts with [`Self::authenticate`], and then passes [`Self::admission`].
/// - **Reading:** [`Self::get`], [`Self::snapshot`], [`Self::list`], [`Self::names`], [`Self::listings`], [`Self::keys`],
///   [`Self::watch`] and [`Self::watch_view`].
/// - **Only on a member:** [`Self::write`], [`Self::dry_run`], [`Self::history`], [`Self::leases`], [`Self::tokens`], [`Self::members`] and
///   [`Self::backups`]. A relay refuses these, and offers [`Self::proxy`] instead.
/// - **About the server:** [`Self::status`], [`Self::usage`], [`Self::check_health`] and [`Self::check_ready`].
///
/// A read can bring this server up to date with a revocation, so check [`Principal::check_current`] before answering.
pub(crate) struct Service {
    backend: Backend,
    security: Arc<Security>,
    admission: Admission,
    refusals: RefusalLog,
    turns: Arc<Turns>,
    answers: Arc<Answers>,
    views: Arc<ViewCache>,
    listings: Arc<Listings>,
}

impl Service {
    /// Starts the service's background work on the current runtime.
    pub(crate) fn start(backend: Backend, security: Arc<Security>, capacity: Capacity) -> Arc<Self> {
        if let Backend::Member(member) = &backend {
            tokio::spawn(authentication::wake_watchers_on_revocation(
                member.clone(),
                security.clone(),
            ));
            tokio::spawn(expiry::warn_of_expiries(member.applied().clone()));
        }
        Arc::new(Self {
            views: Arc::new(ViewCache::new(backend.feed().clone())),
            listings: Arc::new(Listings::new(backend.feed().clone())),
            backend,
            security,
            admission: Admission::new(capacity),
            refusals: RefusalLog::default(),
            turns: Arc::new(Turns::new()),
            answers: Arc::new(Answers::new()),
        })
    }

    /// Returns this server's copy once it is as current as `read` asks for, with no check of the caller's grants.
    pub(crate) async fn copy(&self, who: &Principal, read: ReadOptions) -> Result<Arc<Snapshot>, ApiError> {
        read.snapshot(&self.backend, who).await
    }

    pub(crate) async fn authenticate(&self, credentials: Credentials<'_>) -> Result<Principal, ApiError> {
        authentication::authenticate(&self.backend, &self.security, credentials).await
    }

    /// Whether the group is known to have no tokens, so that anybody may do anything.
    pub(crate) fn is_open(&self) -> bool {
        match &self.backend {
            Backend::Member(_) => self.security.root_token.is_none(),
            Backend::Relay(relay) => relay.is_open(),
        }
    }

    pub(crate) fn admission(&self) -> &Admission {
        &self.admission
    }

    pub(crate) fn refusals(&self) -> &RefusalLog {
        &self.refusals
    }

    /// Fails if the caller's grants have been edited, through another member and a moment ago. Call it before refusing the
    /// caller for lack of a grant. Without a quorum, the grants that this member knows stand.
    pub(crate) async fn confirm_grants(&self, who: &Principal) -> Result<(), ApiError> {
        if let Backend::Member(member) = &self.backend
            && who.token().is_some()
            && member.group.health.is_fresh()
        {
            let _ = member
                .group
                .health
                .read_barrier_by(Instant::now() + QUORUM_CHECK_INTERVAL)
                .await;
        }
        Ok(who.check_current()?)
    }

    /// Makes the caller's token as current as `read` asks for, and returns the cursor at which that holds.
    pub(crate) async fn refresh_token(&self, who: &Principal, read: ReadOptions) -> Result<Cursor, ApiError> {
        match &self.backend {
            Backend::Member(_) => Ok(read.snapshot(&self.backend, who).await?.cursor),
            // A relay has just asked upstream, and a chain of relays would ask again at every link.
            Backend::Relay(relay) => Ok(relay.feed().snapshot().cursor),
        }
    }

    /// Reads a section: its current version, or else `version`. It also returns the cursor that it was read at.
    pub(crate) async fn get(
        &self,
        who: &Principal,
        name: &Name,
        version: Option<u64>,
        read: ReadOptions,
    ) -> Result<(Cursor, Answer<Section>), ApiError> {
        who.check_read(name.as_str())?;
        self.backend.check_holds(name.as_str())?;
        let snapshot = read.snapshot(&self.backend, who).await?;
        let current = snapshot.sections.get(name).map(|stored| &stored.section);
        let section = match (current, version) {
            (Some(current), None) => Answer::from_state(current.clone()),
            (Some(current), Some(version)) if current.version == version => Answer::from_state(current.clone()),
            (None, None) => return Err(ApiError::no_section(name)),
            (_, Some(version)) => Box::pin(self.past_version(who, name, version, &snapshot)).await?,
        };
        Ok((snapshot.cursor, section))
    }

    async fn past_version(
        &self,
        who: &Principal,
        name: &Name,
        version: u64,
        snapshot: &Snapshot,
    ) -> Result<Answer<Section>, ApiError> {
        let seen = snapshot.cursor;
        // A version that is purged, or that this server has not reached, is refused although another reader may hold it.
        let key = AnswerKey::new((
            "version",
            name,
            seen.at(version),
            version <= seen.commit(),
            snapshot.purges.count,
        ));
        let backend = self.backend.clone();
        let reader = who.clone();
        let name = name.clone();
        let work = move |_: &_| backend.past_version(&reader, &name, version, seen);
        self.answers.build(who, Source::Disk, Some(key), work).await
    }

    /// Returns the string that is the value of `section`, which was read at `cursor`. It fails for any other value.
    pub(crate) async fn text_of(
        &self,
        who: &Principal,
        cursor: Cursor,
        section: Answer<Section>,
    ) -> Result<Bytes, ApiError> {
        let key = AnswerKey::new(("text", &section.name, cursor.at(section.version)));
        let copy = Section::clone(&section);
        let decode = move || {
            copy.value.decode::<String>().map(String::into_bytes).map_err(|_| {
                let detail = format!(
                    "the value of {:?} is not a string; read it without text=true",
                    copy.name
                );
                ApiError::new(Code::Conflict, detail)
            })
        };
        if section.value.as_str().len() < SMALL_ANSWER_BYTES {
            return Ok(decode()?.into());
        }
        let text = self
            .answers
            .build(who, Source::Memory, Some(key), move |_| decode())
            .await?;
        // Otherwise each further reader of a past version would fetch it from disk again, only to find the text.
        Ok(text.into_bytes_holding(section))
    }

    /// Returns all sections at one cursor, and the prefixes of those that the caller asked for and may be shown.
    pub(crate) async fn snapshot(
        &self,
        who: &Principal,
        prefixes: Vec<Prefix>,
        read: ReadOptions,
    ) -> Result<(Arc<Snapshot>, Prefixes), ApiError> {
        let prefixes = who.readable(prefixes)?;
        self.backend.check_has_candidates(&prefixes)?;
        self.backend.check_holds_all(&prefixes)?;
        Ok((read.snapshot(&self.backend, who).await?, prefixes))
    }

    /// Lists what is under `root`, and returns the list as `encode` writes it. Each `format` must have one `encode`, since
    /// requests for the same format share one answer if their grants are equal.
    pub(crate) async fn list(
        &self,
        who: &Principal,
        root: &str,
        format: &str,
        read: ReadOptions,
        encode: impl Fn(&Catalog) -> Vec<u8> + Send + Sync + 'static,
    ) -> Result<(Cursor, Answer<Vec<u8>>), ApiError> {
        self.backend.check_holds(root)?;
        let snapshot = read.snapshot(&self.backend, who).await?;
        let token = who.describe();
        let key = AnswerKey::new((
            "list",
            root,
            format,
            snapshot.cursor,
            token.admin,
            token.read,
            token.write,
        ));
        let catalog = Catalog {
            cursor: snapshot.cursor,
            sections: snapshot.sections.clone(),
            who: who.clone(),
        };
        let answer = self
            .answers
            .build(who, Source::Memory, Some(key), move |_| Ok(encode(&catalog)))
            .await?;
        Ok((snapshot.cursor, answer))
    }

    /// Lists one level of the names that the caller may read, and returns the page as `encode` writes it.
    pub(crate) async fn names(
        &self,
        who: &Principal,
        query: NameQuery,
        read: ReadOptions,
        encode: fn(&NameList) -> Vec<u8>,
    ) -> Result<(Cursor, Answer<Vec<u8>>), ApiError> {
        let readable = who.readable_part(&query.prefix)?;
        self.backend.check_holds_all(&readable)?;
        let snapshot = read.snapshot(&self.backend, who).await?;
        let cursor = snapshot.cursor;
        let work = move |_: &_| Ok(encode(&names::page(&snapshot, &readable, &query)));
        Ok((cursor, self.answers.build(who, Source::Memory, None, work).await?))
    }

    pub(crate) fn listings<'a>(&'a self, who: &'a Principal) -> ListingApi<'a> {
        ListingApi {
            backend: &self.backend,
            listings: &self.listings,
            answers: &self.answers,
            turns: &self.turns,
            who,
        }
    }

    pub(crate) fn keys<'a>(&'a self, who: &'a Principal) -> KeyApi<'a> {
        KeyApi {
            backend: &self.backend,
            answers: &self.answers,
            turns: &self.turns,
            who,
        }
    }

    /// Returns this server's account of the tokens, as `encode` writes it.
    pub(crate) async fn usage(
        &self,
        who: &Principal,
        encode: fn(&Usage) -> Vec<u8>,
    ) -> Result<(Cursor, Answer<Vec<u8>>), ApiError> {
        let usage = usage::usage(&self.backend, &self.admission, &self.refusals, who);
        let answer = self
            .answers
            .build(who, Source::Memory, None, move |_| Ok(encode(&usage)))
            .await?;
        Ok((self.backend.feed().snapshot().cursor, answer))
    }

    /// Returns the metrics of the services, clusters and tokens that the caller may see. Only a member has them.
    pub(crate) async fn named_metrics(
        &self,
        who: &Principal,
        read: ReadOptions,
    ) -> Result<(Cursor, Answer<Vec<u8>>), ApiError> {
        let member = self.backend.member()?;
        let snapshot = read.snapshot(&self.backend, who).await?;
        let cursor = snapshot.cursor;
        let data = member.applied().data();
        let usage = usage::usage(&self.backend, &self.admission, &self.refusals, who);
        let reader = who.clone();
        let work = move |_: &_| Ok(named_metrics::encode(&reader, &snapshot, &data, &usage).into_bytes());
        Ok((cursor, self.answers.build(who, Source::Memory, None, work).await?))
    }

    /// Returns a way to look up services and clusters in this server's copy, for a protocol with no tokens.
    pub(crate) fn directory(&self) -> Directory {
        Directory::new(
            self.backend.feed().clone(),
            self.views.clone(),
            Some(self.backend.clone()),
        )
    }

    /// Does for listings what [`Self::directory`] does. Its work runs on the current runtime.
    pub(crate) fn listing_lookup(&self) -> ListingLookup {
        ListingLookup {
            feed: self.backend.feed().clone(),
            listings: self.listings.clone(),
            runtime: tokio::runtime::Handle::current(),
        }
    }

    /// Follows the commits under `prefixes` that come after `from`. Without a cursor that can be continued, the watch
    /// starts with a snapshot.
    pub(crate) async fn watch(
        &self,
        who: &Principal,
        prefixes: Vec<Prefix>,
        from: Option<Cursor>,
        read: ReadOptions,
    ) -> Result<Watch, ApiError> {
        let follows_grants = prefixes.is_empty();
        let prefixes = who.readable(prefixes)?;
        self.backend.check_has_candidates(&prefixes)?;
        let start = Start::find(&self.backend, who, prefixes, from, read, follows_grants).await?;
        let relay = matches!(self.backend, Backend::Relay(_) if follows_grants).then(|| self.backend.clone());
        Ok(Watch::new(
            who.clone(),
            self.turns.clone(),
            read.consistency,
            start,
            relay,
        ))
    }

    /// Follows the view of `subject` after `from`. Without a cursor that can be continued, the first view comes at once.
    pub(crate) async fn watch_view(
        &self,
        who: &Principal,
        subject: Subject,
        from: Option<Cursor>,
        read: ReadOptions,
    ) -> Result<ViewWatch, ApiError> {
        let grant = subject.grant_needed();
        if let Some(prefix) = &grant {
            who.check_read(prefix)?;
        }
        let start = Start::find(&self.backend, who, subject.prefixes(), from, read, grant.is_none()).await?;
        let is_known = start.needs_snapshot.is_none() && !start.may_predate_grants;
        Ok(ViewWatch {
            who: who.clone(),
            consistency: read.consistency,
            existed: subject.exists(&start.snapshot),
            subject,
            cache: self.views.clone(),
            answers: self.answers.clone(),
            turns: self.turns.clone(),
            seen: is_known.then(|| Seen::at(start.watcher.cursor())),
            lapses_ms: None,
            needs_baseline: is_known,
            takes_patches: false,
            watcher: start.watcher,
            needs_first_view: start.needs_snapshot.is_some(),
            may_predate_grants: start.may_predate_grants,
        })
    }

    /// Commits a write. The result has the version of the first op's section.
    pub(crate) async fn write(&self, who: &Principal, request: WriteRequest<'_>) -> Result<Written, ApiError> {
        writes::write(self.backend.member()?, who, request).await
    }

    pub(crate) fn is_relay(&self) -> bool {
        matches!(self.backend, Backend::Relay(_))
    }

    /// Returns the URL of the leader, if this is a member that forwards its writes there.
    pub(crate) fn other_leader_url(&self) -> Option<String> {
        self.backend.member().ok()?.other_leader_url()
    }

    /// Tries a write, and changes nothing. Returns the cursor that it was tried at, and the result as `encode` writes it.
    pub(crate) async fn dry_run(
        &self,
        who: &Principal,
        request: WriteRequest<'_>,
        encode: impl Fn(Written) -> Vec<u8> + Send + Sync + 'static,
    ) -> Result<(Cursor, Answer<Vec<u8>>), ApiError> {
        writes::dry_run(self.backend.member()?, &self.answers, who, request, encode).await
    }

    fn session<'a>(&'a self, who: &'a Principal) -> Result<Session<'a>, ApiError> {
        Ok(Session {
            backend: &self.backend,
            member: self.backend.member()?,
            answers: &self.answers,
            who,
        })
    }

    pub(crate) fn history<'a>(&'a self, who: &'a Principal) -> Result<HistoryApi<'a>, ApiError> {
        self.session(who).map(HistoryApi)
    }

    pub(crate) fn leases<'a>(&'a self, who: &'a Principal) -> Result<LeaseApi<'a>, ApiError> {
        self.session(who).map(LeaseApi)
    }

    pub(crate) fn tokens<'a>(&'a self, who: &'a Principal) -> Result<TokenApi<'a>, ApiError> {
        self.session(who).map(TokenApi)
    }

    pub(crate) fn members<'a>(&'a self, who: &'a Principal) -> Result<MemberApi<'a>, ApiError> {
        self.session(who).map(MemberApi)
    }

    pub(crate) fn backups<'a>(&'a self, who: &'a Principal) -> Result<BackupApi<'a>, ApiError> {
        self.session(who).map(BackupApi)
    }

    /// Returns the way to upstream, if this server is a relay.
    pub(crate) fn proxy(&self) -> Option<Proxy> {
        match &self.backend {
            Backend::Member(_) => None,
            Backend::Relay(relay) => Some(Proxy(relay.clone())),
        }
    }

    pub(crate) fn status(&self) -> Status {
        let mut status = self.backend.status();
        if self.security.has_failed() {
            status
                .warnings
                .push("a secret or a certificate is bad, so the last good one is in use".into());
        }
        status
    }

    /// Whether a secret or a certificate is bad, so that the last good one is in use.
    pub(super) fn has_reload_failed(&self) -> bool {
        self.security.has_failed()
    }

    /// Whether the server has a copy that it can serve, with or without a quorum.
    pub(crate) fn has_copy(&self) -> bool {
        self.backend.has_copy()
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.backend.feed().condition() == Condition::Stopping
    }

    /// Fails while the disk or the apply loop is stalled. Otherwise it returns what slows the server down, if anything.
    pub(crate) fn check_health(&self) -> Result<Vec<String>, ApiError> {
        self.backend.check_health()
    }

    /// Fails unless the server has a copy and is in touch with a quorum.
    pub(crate) fn check_ready(&self) -> Result<(), ApiError> {
        self.backend.check_in_service()?;
        match self.backend.feed().condition() {
            Condition::Stopping => Err(ApiError::unavailable("this server is stopping")),
            _ if !self.backend.has_copy() => Err(ApiError::unavailable(
                "this server has not joined a group, or reached one, yet",
            )),
            Condition::NoQuorum => Err(self.backend.not_current()),
            Condition::Live => Ok(()),
        }
    }
}
