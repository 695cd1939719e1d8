//! Decides whether the group, and the token that asks, have room for more bytes or leases.

use waypost_api::Code;

use super::{command::Context, data::Data, features, records::TokenLimits, usage::Holding};
use crate::error::ApiError;

/// What would be held after a write that grows the data.
pub(super) struct Growth {
    pub(super) total: Holding,
    /// The part of `total` that counts against the writer.
    pub(super) own: Holding,
    /// Whether the write adds only what may use the reserve.
    pub(super) has_reserve: bool,
}

/// Returns the size of the reserve, which only leased sections, claims and drains may use. It lets registrations and
/// failovers go on when somebody's configuration has filled the quota.
fn reserve(quota_bytes: u64) -> u64 {
    quota_bytes / 10
}

pub(super) fn with_reserve(quota_bytes: u64) -> u64 {
    quota_bytes.saturating_add(reserve(quota_bytes))
}

pub(crate) fn over_quota(bytes: u64, quota_bytes: u64) -> ApiError {
    let detail =
        format!("the sections would take {bytes} bytes, and the quota is {quota_bytes}; delete some, or raise --quota");
    ApiError::new(Code::QuotaExceeded, detail).with_limit(quota_bytes)
}

/// Returns the limits of `author`, or `None` if it has not even a share. The root token has none, and nor has anybody in
/// a group without tokens.
fn limits_of(data: &Data, author: &str) -> Option<TokenLimits> {
    if data.feature_level < features::SHARES {
        return None;
    }
    Some(data.tokens.get(author)?.limits.unwrap_or_default())
}

/// Returns the most that a token with no limit may hold of `capacity`, while the others hold `others`.
fn share(context: &Context, capacity: u64, others: u64) -> u64 {
    let available = capacity.saturating_sub(others);
    match u64::from(context.share_ratio) {
        0 => available,
        ratio => available - available.div_ceil(ratio + 1),
    }
}

pub(super) fn check_bytes(data: &Data, context: &Context, author: &str, growth: &Growth) -> Result<(), ApiError> {
    let Growth {
        total,
        own,
        has_reserve,
    } = *growth;
    let quota_bytes = context.quota_bytes;
    let limits = limits_of(data, author);
    let capacity = if has_reserve {
        with_reserve(quota_bytes)
    } else {
        quota_bytes
    };
    let most = |capacity: u64, others: u64| match limits {
        Some(TokenLimits { quota_bytes: None, .. }) => share(context, capacity, others),
        _ => capacity.saturating_sub(others),
    };
    if let Some(limit) = limits.and_then(|limits| limits.quota_bytes)
        && own.bytes > limit
    {
        let detail = format!(
            "the token {author:?} would hold {} bytes, and its limit quota_bytes is {limit}; delete some of its sections, or raise the limit with `waypost token edit`",
            own.bytes
        );
        return Err(ApiError::new(Code::QuotaExceeded, detail).with_limit(limit));
    }
    let most_bytes = most(capacity, total.bytes - own.bytes);
    // The reserve stays open even if the other sections are over the quota, as they are after that has been lowered.
    let fits_in_reserve = has_reserve
        && data.feature_level >= features::SHARES
        && own.reserve_bytes <= most(reserve(quota_bytes), total.reserve_bytes - own.reserve_bytes);
    if own.bytes <= most_bytes || fits_in_reserve {
        return Ok(());
    }
    let holders = data.usage.largest(|held| held.bytes);
    if total.bytes > capacity {
        let error = over_quota(total.bytes, quota_bytes);
        return Err(error.with(|problem| problem.detail += &format!(". Of the bytes in use, {holders}")));
    }
    let detail = format!(
        "the token {author:?} would hold {} bytes, and its share of the quota is {most_bytes}; delete some sections, raise --quota, or set its limit quota_bytes with `waypost token edit`. Of the bytes in use, {holders}",
        own.bytes
    );
    Err(ApiError::new(Code::QuotaExceeded, detail).with_limit(most_bytes))
}

/// Refuses one more lease for `owner`, if there is no room for it.
pub(super) fn check_lease(data: &Data, context: &Context, owner: &str) -> Result<(), ApiError> {
    let capacity = u64::from(context.leases);
    let own = data.usage.of(owner).leases;
    let total = data.usage.total.leases;
    let share = share(context, capacity, total - own);
    let (limit, why) = match limits_of(data, owner).map(|limits| limits.leases) {
        _ if total >= capacity => (capacity, format!("the group has {capacity} leases, which is its limit")),
        Some(Some(limit)) if own >= limit => (
            limit,
            format!("the token {owner:?} has {own} leases, and its limit is {limit}"),
        ),
        Some(None) if own >= share => (
            share,
            format!("the token {owner:?} has {own} leases, and its share is {share}"),
        ),
        _ => return Ok(()),
    };
    let holders = data.usage.largest(|held| held.leases);
    let detail = format!("{why}; let sections share them, or end some with `waypost leases`. Of the leases, {holders}");
    Err(ApiError::new(Code::QuotaExceeded, detail).with_limit(limit))
}
