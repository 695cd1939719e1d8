//! Who makes a request, and what they may do.

use std::sync::Arc;

use waypost_api::{ByeReason, Candidate, Code, Name, Prefix, Prefixes, Standard, TokenLimits};

use crate::{
    apply::AppliedState,
    error::{ApiError, quoted},
    net::{ANONYMOUS, ROOT, SecretHash, Security},
    relay::{CachedToken, RelayPath},
    runtime::unix_time_ms,
    state::{Stem, Token, TxnOp, Verb},
};

/// An authenticated caller. Cloning it copies a pointer.
#[derive(Clone)]
pub(crate) struct Principal(pub(super) Proof);

/// How the caller was authenticated. Each kind holds what is needed to check later that its secret still works.
#[derive(Clone)]
pub(super) enum Proof {
    /// The member has no root token, so anybody may do anything.
    Anonymous,
    Root(Arc<RootProof>),
    Token(Arc<TokenProof>),
    /// On a relay, every caller has this kind.
    Relayed(Arc<RelayedProof>),
}

pub(super) struct RootProof {
    pub(super) hash: SecretHash,
    pub(super) security: Arc<Security>,
}

pub(super) struct TokenProof {
    pub(super) name: String,
    pub(super) hash: SecretHash,
    /// The token as it was when the caller was authenticated.
    pub(super) token: Arc<Token>,
    pub(super) applied: Arc<AppliedState>,
}

pub(super) struct RelayedProof {
    pub(super) token: Arc<CachedToken>,
    pub(super) path: RelayPath,
}

/// Whether a grant covers `name`. A grant on a section also covers its candidate.
fn covers(grants: &[String], name: &str) -> bool {
    let is_granted = |name| grants.iter().any(|grant| Prefix::text_matches(grant, name));
    is_granted(name) || Candidate::section_of(name).is_some_and(is_granted)
}

/// Says whether a write is made, or only tried out.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Intent {
    Write,
    DryRun,
}

impl Principal {
    /// Returns a token with no grants.
    #[cfg(test)]
    pub(super) fn for_test(name: &str) -> Self {
        let proof = TokenProof {
            name: name.into(),
            hash: SecretHash::default(),
            token: Arc::default(),
            applied: Arc::default(),
        };
        Self(Proof::Token(Arc::new(proof)))
    }

    /// Fails unless the secret still works, with the same grants, as far as this server knows.
    pub(crate) fn check_current(&self) -> Result<(), ByeReason> {
        match &self.0 {
            Proof::Anonymous => Ok(()),
            Proof::Root(proof) => match &proof.security.root_token {
                Some(root) if root.get().accepts(&proof.hash) => Ok(()),
                _ => Err(ByeReason::Unauthenticated),
            },
            Proof::Token(proof) => {
                match proof
                    .applied
                    .peek()
                    .token_with_secret(&proof.name, &proof.hash, unix_time_ms())
                {
                    Ok(token) if token.grant_edits == proof.token.grant_edits => Ok(()),
                    Ok(_) => Err(ByeReason::GrantsChanged),
                    Err(_) => Err(ByeReason::Unauthenticated),
                }
            }
            Proof::Relayed(proof) => proof.token.check_valid(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        match &self.0 {
            Proof::Anonymous => ANONYMOUS,
            Proof::Root(_) => ROOT,
            Proof::Token(proof) => &proof.name,
            Proof::Relayed(proof) => &proof.token.name,
        }
    }

    /// Returns the hash of the caller's secret, if the caller is one of the group's tokens.
    pub(super) fn token_hash(&self) -> Option<Vec<u8>> {
        if let Proof::Token(proof) = &self.0 {
            Some(proof.hash.into())
        } else {
            None
        }
    }

    /// Returns what a relay knows about its caller. It fails for a caller that no relay authenticated.
    pub(super) fn relayed(&self) -> Result<&RelayedProof, ApiError> {
        if let Proof::Relayed(proof) = &self.0 {
            Ok(proof)
        } else {
            Err(ApiError::unknown_token())
        }
    }

    /// Returns the caller's token as it was when the caller was authenticated. The root token has no such record.
    pub(super) fn token(&self) -> Option<&Token> {
        match &self.0 {
            Proof::Anonymous | Proof::Root(_) => None,
            Proof::Token(proof) => Some(&proof.token),
            Proof::Relayed(proof) => Some(&proof.token.grants),
        }
    }

    /// Returns the last commit that the caller may have been sent under earlier grants, if its grants were ever edited. A
    /// relay learns of an edit late, so there it is the commit that was current at the first call, which is `commit` now.
    pub(super) fn last_commit_with_old_grants(&self, commit: u64) -> Option<u64> {
        let edited_after = self.token()?.grants_edited_after?;
        match &self.0 {
            Proof::Relayed(proof) => Some(edited_after.max(*proof.token.first_watched_at.get_or_init(|| commit))),
            _ => Some(edited_after),
        }
    }

    /// Returns the first commit from which the caller has had its present grants. `commit` is the current one.
    ///
    /// An edit of grants is no commit, so it counts as the next one.
    pub(super) fn grants_changed_at(&self, commit: u64) -> u64 {
        self.last_commit_with_old_grants(commit)
            .map_or(0, |last| commit.min(last + 1))
    }

    /// Returns the grants that limit the caller, or `None` for an admin.
    fn grants(&self) -> Option<&Token> {
        self.token().filter(|token| !token.admin)
    }

    /// Whether the group has no tokens, so that this caller stands for everybody.
    pub(crate) fn is_anonymous(&self) -> bool {
        self.name() == ANONYMOUS
    }

    pub(super) fn limits(&self) -> TokenLimits {
        match &self.0 {
            Proof::Anonymous | Proof::Root(_) => TokenLimits::default(),
            Proof::Token(proof) => proof.token.limits.unwrap_or_default().into(),
            Proof::Relayed(proof) => proof.token.limits(),
        }
    }

    pub(crate) fn is_admin(&self) -> bool {
        self.grants().is_none()
    }

    pub(crate) fn describe(&self) -> waypost_api::Token {
        match &self.0 {
            Proof::Anonymous | Proof::Root(_) => {
                let mut token = waypost_api::Token::new(self.name());
                token.admin = true;
                token
            }
            Proof::Token(proof) => proof.token.describe(&proof.name),
            Proof::Relayed(proof) => proof.token.describe(),
        }
    }

    /// Returns the error for something that the caller may not do. `what` continues "may not".
    pub(super) fn forbidden(&self, what: &str) -> ApiError {
        ApiError::new(
            Code::Forbidden,
            format!("the token {:?} may not {what}; use one that may", self.name()),
        )
    }

    pub(super) fn check_admin(&self) -> Result<(), ApiError> {
        if self.is_admin() {
            Ok(())
        } else {
            Err(self.forbidden("do this, which needs an admin"))
        }
    }

    /// Whether the caller may read all that is under `prefix`, which may be one name.
    pub(crate) fn may_read(&self, prefix: &str) -> bool {
        self.grants()
            .is_none_or(|token| covers(&token.read, prefix) || covers(&token.write, prefix))
    }

    pub(super) fn check_read(&self, prefix: &str) -> Result<(), ApiError> {
        if self.may_read(prefix) {
            Ok(())
        } else if prefix.is_empty() {
            Err(self.forbidden("read everything"))
        } else {
            Err(self.forbidden(&format!("read {}", quoted(prefix))))
        }
    }

    /// Fails unless the caller may write all that is under `prefix`, which may be one name.
    pub(crate) fn check_write(&self, prefix: &str) -> Result<(), ApiError> {
        match self.grants() {
            Some(token) if !covers(&token.write, prefix) => Err(self.forbidden(&format!("write {}", quoted(prefix)))),
            _ => Ok(()),
        }
    }

    /// Fails unless the caller's grants allow `op`. This does not check who owns the op's lease.
    ///
    /// A dry run needs only the right to read what its answer reveals.
    pub(super) fn check_op(&self, op: &TxnOp, intent: Intent) -> Result<(), ApiError> {
        if self.is_admin() {
            return Ok(());
        }
        if op.verb() == Verb::Check {
            return self.check_read(&op.name);
        }
        let subject = if op.verb() == Verb::DeleteStem {
            Stem(&op.name).parent()
        } else {
            &op.name
        };
        match (self.check_write(subject), Standard::of(subject)) {
            (result, _) if result.is_ok() || intent == Intent::Write => result?,
            // A claim is checked against its cluster's topology and reports.
            (_, Some(Standard::Claim { cluster, .. })) => self.check_read(&format!("clusters/{cluster}"))?,
            _ => self.check_read(subject)?,
        }
        // Whether a schema is refused reveals what is in the sections that it covers.
        if let Some(prefix) = op.schema_prefix() {
            self.check_read(prefix)?;
        }
        if op.clear_fence {
            return Err(self.forbidden("clear a fence, which needs an admin"));
        }
        Ok(())
    }

    /// Returns what a request for `asked` covers. With no prefixes, that is all that the caller may read.
    /// The root of the candidates stands for those that the caller may read.
    pub(super) fn readable(&self, mut asked: Vec<Prefix>) -> Result<Prefixes, ApiError> {
        let is_root = |prefix: &Prefix| prefix.as_str() == Candidate::ROOT;
        if asked.iter().any(is_root) && !self.may_read(Candidate::ROOT) {
            let granted = Candidate::add_to(&self.readable(Vec::new())?);
            let below = granted
                .iter()
                .filter(|it| Prefix::text_matches(Candidate::ROOT, it.as_str()));
            let below: Vec<Prefix> = below.cloned().collect();
            if !below.is_empty() {
                asked.retain(|prefix| !is_root(prefix));
                asked.extend(below);
            }
        }
        if asked.is_empty()
            && let Some(token) = self.grants()
        {
            let granted: Vec<Prefix> = token
                .read
                .iter()
                .chain(&token.write)
                .filter_map(|grant| grant.parse().ok())
                .collect();
            // An empty list would mean everything, so this uses a reserved name that no section has.
            return Ok(if granted.is_empty() {
                Prefix::from(Name::trusted("_")).into()
            } else {
                granted.into_iter().collect()
            });
        }
        for prefix in &asked {
            if !self.has_view_of(prefix.as_str()) {
                self.check_read(prefix.as_str())?;
            }
        }
        Ok(asked
            .into_iter()
            .collect::<Prefixes>()
            .hiding(|prefix| self.is_foreign_ack(prefix.as_str())))
    }

    /// Returns the part of `prefix` that the caller may read. It fails if there is none.
    pub(super) fn readable_part(&self, prefix: &Prefix) -> Result<Prefixes, ApiError> {
        let Err(refusal) = self.check_read(prefix.as_str()) else {
            return Ok(prefix.clone().into());
        };
        let granted = self.readable(Vec::new())?;
        let below: Vec<Prefix> = granted
            .iter()
            .filter(|grant| prefix.matches(grant.as_str()))
            .cloned()
            .collect();
        if below.is_empty() {
            Err(refusal)
        } else {
            Ok(below.into_iter().collect())
        }
    }

    /// Whether `prefix` is part of a view that the caller may read.
    ///
    /// A service's view shows its drains, and a section's view shows its acks. Clients compute views from the sections,
    /// so they may follow those too.
    fn has_view_of(&self, prefix: &str) -> bool {
        match prefix.split_once('/') {
            Some(("drains", service)) => self.may_read(&format!("services/{service}")),
            Some(("acks", section)) => self.may_read(section),
            _ => prefix == "drains" && self.may_read("services"),
        }
    }

    /// Whether `name` is the ack of a section that the caller may not read. The prefix `acks/a/b` holds
    /// the acks of `a/b`, but the section of that very name is an ack of `a`, by a subscriber called `b`.
    fn is_foreign_ack(&self, name: &str) -> bool {
        let is_of_unreadable =
            matches!(Standard::of(name), Some(Standard::Ack { section, .. }) if !self.may_read(section));
        is_of_unreadable && !self.may_read(name)
    }
}
