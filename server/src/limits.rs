//! The limits that shape the server, each with the reason for its number. Those that are part of the HTTP
//! contract come from `waypost_api::limits`.

use std::{ops::RangeInclusive, time::Duration};

pub(crate) use waypost_api::limits::*;
pub(crate) use waypost_client::files::RELOAD_INTERVAL;

// Requests

/// The longest note. A note is kept with every version that it wrote, so it should be a sentence and not a document.
pub(crate) const MAX_NOTE_BYTES: usize = 1024;
/// The longest idempotency key, which has room for any UUID or hash.
pub(crate) const MAX_IDEMPOTENCY_KEY_BYTES: usize = 256;
/// The longest that a long poll may wait.
pub(crate) const MAX_POLL_WAIT: Duration = Duration::from_secs(300);
/// How long a blocking query of Consul's API waits if it does not say. It is Consul's own default.
pub(crate) const DEFAULT_CONSUL_WAIT: Duration = Duration::from_secs(300);
/// The longest that such a query waits. As in Consul, a longer wait is cut to this.
pub(crate) const MAX_CONSUL_WAIT: Duration = Duration::from_secs(600);
/// The largest JSON body of Consul's API, and the largest service file.
pub(crate) const MAX_CONSUL_BODY_BYTES: usize = 256 << 10;
/// The largest answer to a recursive read of Consul's keys, which has no pages.
pub(crate) const MAX_KEY_LIST_BYTES: usize = 64 << 20;
/// A read of Consul's keys that covers more sections than this is done on a worker.
pub(crate) const MAX_INLINE_KEYS: usize = 256;
/// The TTLs that a session of Consul's API may have. Its lease lasts twice as long.
pub(crate) const SESSION_TTL: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(24 * 3600);
/// The longest lock-delay of a session. As in Consul, a longer one is cut to this.
pub(crate) const MAX_LOCK_DELAY: Duration = Duration::from_secs(60);
/// The longest name of a session, and of its node.
pub(crate) const MAX_SESSION_NAME_BYTES: usize = 512;
/// The most services, and the most checks, on one agent.
pub(crate) const MAX_AGENT_ITEMS: usize = 4096;
/// The most of a check's output that an agent keeps.
pub(crate) const MAX_CHECK_OUTPUT_BYTES: usize = 4096;
/// The most commits in one answer from the log.
pub(crate) const MAX_LOG_COMMITS: u64 = 10_000;
/// The most changes in one answer from the log. It needs a limit of its own, since one commit can name every section.
pub(crate) const MAX_LOG_CHANGES: usize = 200_000;
/// The most bytes of names and notes in one answer from the log, unless its first commit alone has more.
pub(crate) const MAX_LOG_BYTES: usize = 16 << 20;
/// The most bytes in the bodies of all writes under way. That is eight of the largest txns.
pub(crate) const MAX_WRITE_BYTES_IN_FLIGHT: usize = 8 * TXN_BYTES;
/// The least that a write counts as. This allows one token over 2,048 at once, which is a fraction of a second's work.
pub(crate) const MIN_WRITE_BYTES: usize = 48 << 10;
/// The largest body of a request that writes no section. A larger command takes the lane for large writes.
pub(crate) const SMALL_BODY_BYTES: usize = 64 << 10;
/// The least that a renewal counts as.
pub(crate) const MIN_RENEWAL_BYTES: usize = 4 << 10;
/// The most bytes in all renewals under way. The 8,192 that fit leave half of [`MAX_PEER_REQUESTS`] to the reads, which
/// share their connection to the leader.
pub(crate) const MAX_RENEWAL_BYTES_IN_FLIGHT: usize = 32 << 20;
/// The most bytes in all commands of admins under way, which is room for hundreds.
pub(crate) const MAX_ADMIN_BYTES_IN_FLIGHT: usize = 16 << 20;
/// A token may hold up to this many times as much of a resource as it leaves free. So a token that is alone gets four
/// fifths, and however many are greedy, a modest one finds room until nearly all is taken.
pub(crate) const SHARE_RATIO: u32 = 4;
/// How many of a resource's largest holders a refusal names.
pub(crate) const NAMED_HOLDERS: usize = 3;
/// The most bytes in answers that were built for their readers and are not sent yet. Sections and commits do not count,
/// since readers share those with the state.
pub(crate) const MAX_ANSWER_BYTES_IN_FLIGHT: usize = 48 << 20;
/// A smaller answer is not counted, since the kernel's buffer takes it at once.
pub(crate) const SMALL_ANSWER_BYTES: usize = 64 << 10;
/// How many of those are kept after they are sent, so that a crowd that asks for one does not build it again and again.
pub(crate) const MAX_RECENT_ANSWERS: usize = 64;
/// How long a request may queue for a thread, or for room for its answer.
pub(crate) const QUEUE_TIMEOUT: Duration = Duration::from_secs(10);
/// How many blocking threads one token may use for one kind of work: one a core, within these bounds. Each may take a
/// hundred MiB to parse the largest value.
pub(crate) const WORKERS_PER_TOKEN: RangeInclusive<usize> = 2..=4;
/// The longest `detail` of an error, which may quote a caller's text.
pub(crate) const MAX_DETAIL_BYTES: usize = 2048;
/// The most bytes of JSON in the faults of one refusal, which keeps it under 64 KiB in an answer and in the log.
pub(crate) const MAX_FAULT_BYTES: usize = 48 << 10;
/// The most leases in one page of the list.
pub(crate) const MAX_LISTED_LEASES: u64 = 10_000;
/// The most items in one page of a level of names.
pub(crate) const MAX_LISTED_NAMES: u64 = 10_000;
/// How long a request waits for a leader, or for a cursor. Elections take under a second.
pub(crate) const LEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a request waits for a leader once an outage has outlasted [`LEADER_TIMEOUT`]. It covers one election, and is
/// short enough that clients hear "not applied" before they give up on the member.
pub(crate) const LEADER_TIMEOUT_IN_OUTAGE: Duration = Duration::from_millis(1500);
/// How long a stalled member waits for the leader to take a renewal. It allows for a quorum round, and not for an election.
pub(crate) const STALLED_RENEWAL_TIMEOUT: Duration = Duration::from_millis(400);
/// How long a write that has been handed to the leader may take.
pub(crate) const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a member keeps asking for the outcome of a command whose work grows with the data, such as a restore.
pub(crate) const LONG_COMMAND_TIMEOUT: Duration = Duration::from_secs(600);

// Connections

/// The largest request line and headers, which has room for the longest URL. Each connection may hold this much.
pub(crate) const MAX_HEAD_BYTES: usize = 96 << 10;
/// How long a body may take to arrive. It allows for the largest txn at 5 Mbit/s.
pub(crate) const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// A reader that takes nothing for this long is cut off.
pub(crate) const READER_STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// The most that the kernel queues for a reader beyond the bytes in flight. By default it queues 4 MiB for each stalled
/// reader, and filling the queues of many would make every stream fall behind the ring.
#[cfg(target_os = "linux")]
pub(crate) const MAX_UNSENT_BYTES: u32 = 256 << 10;
/// How long a closing connection discards input, so that a reset does not destroy the answer.
pub(crate) const LINGER_TIMEOUT: Duration = Duration::from_secs(2);
/// File descriptors that clients cannot use up. They are for RocksDB's files and the peers' connections.
pub(crate) const RESERVED_FILES: u64 = 2 * ROCKSDB_OPEN_FILES as u64;
/// How many connections over the limit are being refused at once. The minimum comes out of the reserved files.
pub(crate) const REFUSED_CONNECTIONS: RangeInclusive<usize> = 32..=256;
/// How long the one request on a connection over the limit may take, if it is served. It allows for an election.
pub(crate) const LAST_REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// The most requests at once on a connection that is being refused. HTTP/2 tells the client that others were not taken.
pub(crate) const MAX_REFUSED_STREAMS: u32 = 100;
/// While connections are scarce, one that has shown no token for this long is closed.
pub(crate) const UNCLAIMED_CONNECTION_TIMEOUT: Duration = Duration::from_secs(2);
/// The most streams on one HTTP/2 connection. It is high because a proxy may carry many watchers on one.
pub(crate) const MAX_HTTP2_STREAMS: u32 = 4096;
/// How long requests get to finish when the member stops.
pub(crate) const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

// State

/// What a section counts as beyond its name, value and note. It is most of the memory that an empty section takes.
pub(crate) const SECTION_OVERHEAD_BYTES: u64 = 256;
/// The same at feature level 0, and in a restore, so that every backup fits the quota that it was taken under.
pub(crate) const PLAIN_SECTION_OVERHEAD_BYTES: u64 = 64;
/// The most versions of one section in history, the current one included.
pub(crate) const MAX_HISTORY_VERSIONS: u32 = 32;
/// How many versions of a section, the current one included, outlast any writes to other sections. Members must agree on
/// it, so a change needs a feature level.
pub(crate) const PROTECTED_VERSIONS: usize = 3;
/// The size of the versions beyond those. The last versions of deleted sections have as much again.
pub(crate) const MAX_HISTORY_BYTES: u64 = 256 << 20;
/// What a version counts as beyond its text, which is about what its place in the index takes.
pub(crate) const HISTORY_OVERHEAD_BYTES: u64 = 256;
/// How long the history of a deleted section stays.
pub(crate) const DELETED_HISTORY_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
/// How many idempotency keys are remembered.
pub(crate) const MAX_IDEMPOTENCY_KEYS: u32 = 500_000;
/// The most bytes of refusals that keys remember in full. Further ones are remembered without their details.
pub(crate) const MAX_REMEMBERED_REFUSAL_BYTES: u64 = 32 << 20;
/// How long an idempotency key is remembered.
pub(crate) const IDEMPOTENCY_WINDOW: Duration = Duration::from_secs(600);
/// The most expired records that one command removes, so that the first write after a long pause stays quick.
pub(crate) const MAX_SWEPT_RECORDS: usize = 256;
/// The most objects in one schema. This bounds the stack that validation takes, and is far more than people write.
pub(crate) const MAX_SCHEMA_OBJECTS: usize = 10_000;
/// The most memory that one schema may take once it is compiled. Patterns that repeat a Unicode class take megabytes.
pub(crate) const MAX_COMPILED_SCHEMA_BYTES: usize = 64 << 20;
/// The most memory in compiled schemas. The least recently used go first, and are compiled again when they are needed.
pub(crate) const SCHEMA_CACHE_BYTES: usize = 64 << 20;
/// The largest stack that one validation may reserve. Only a chain of thousands of `$ref`s comes near it.
pub(crate) const MAX_SCHEMA_STACK_BYTES: usize = 256 << 20;
/// The most keywords that are applied to find where a value is at fault. They take a fraction of a second.
pub(crate) const MAX_SCHEMA_STEPS: usize = 1_000_000;
/// The most failing sections that the refusal of a schema names. Each may take [`MAX_SCHEMA_STEPS`] to explain.
pub(crate) const MAX_FAILING_SECTIONS: usize = 10;
/// The most faults that a schema reports in one answer.
pub(crate) const MAX_SCHEMA_ERRORS: usize = 1000;

// Events

/// The size of all events about services, clusters and other sections. They are in memory, and about 70,000 fit.
pub(crate) const MAX_EVENT_BYTES: u64 = 16 << 20;
/// What an event counts as beyond its text, which is about what it takes in memory.
pub(crate) const EVENT_OVERHEAD_BYTES: u64 = 192;
/// The longest detail of an event, which is room for a failed check's message.
pub(crate) const MAX_EVENT_DETAIL_BYTES: usize = 512;
/// How long an event is kept. Without this, services that are long gone would use up the room.
pub(crate) const EVENT_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);
/// The most events in one answer.
pub(crate) const MAX_LISTED_EVENTS: u64 = 10_000;
/// How long a service stays in the summary after its last endpoint has expired.
pub(crate) const EMPTY_SERVICE_RETENTION: Duration = Duration::from_secs(24 * 3600);
/// The most such services. They are outside the quota, so they need a limit of their own.
pub(crate) const MAX_EMPTY_SERVICES: u32 = 20_000;

// Leases

/// The most leases in a group. Each costs the leader about 300 bytes, and a few renewals a minute.
pub(crate) const MAX_LEASES: u32 = 1_000_000;
/// The least time that a lease has left after an election or an outage, unless its TTL is shorter.
pub(crate) const LEASE_GRACE: Duration = Duration::from_secs(10);
/// The leader logs the remaining time of a lease that has gone this long without a renewal. So an election adds less
/// than a minute to an abandoned lease.
pub(crate) const LEASE_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(55);
/// How often the leader looks at its leases, which lets each end within 250 ms of its time.
pub(crate) const LEASE_TICK: Duration = Duration::from_millis(50);
/// A longer gap between the leader's quorum rounds counts as an outage, since a lease with the shortest TTL may have
/// missed its renewal in it.
pub(crate) const LEASE_OUTAGE_GAP: Duration = Duration::from_millis(500);
/// The most leases that one log entry expires or checkpoints. That many apply in a few tens of milliseconds.
pub(crate) const MAX_LEASES_PER_ENTRY: usize = 2000;

// Feed

/// The size of the recent commits in memory. That is seconds of the heaviest load, and hours of a usual one.
pub(crate) const MAX_RING_BYTES: usize = 32 << 20;
/// The most that a watcher sends in one write, unless one commit is larger. A stalled watcher holds about this much.
pub(crate) const MAX_BATCH_BYTES: usize = 128 << 10;
/// The most in the batches of all watchers together. With over 1,024 watchers, each gets a smaller batch.
pub(crate) const ALL_BATCHES_BYTES: usize = 128 << 20;
/// The size below which batches do not shrink, so that a write still fills a few packets.
pub(crate) const MIN_BATCH_BYTES: usize = 4 << 10;
/// How many watchers of one token may be about to send at once. They keep every core busy, for under a millisecond.
pub(crate) const MAX_READY_WATCHERS_PER_TOKEN: usize = 32;
/// The most memory in the commits that a courier sends. Encoding larger ones would hold up the watchers after them.
pub(crate) const MAX_COURIER_BYTES: usize = 16 << 10;
/// How many commits a watcher looks at before it lets others run.
pub(crate) const MAX_BATCH_COMMITS: usize = 2048;
/// How many bytes a watcher reads from disk before it lets others run.
pub(crate) const MAX_BATCH_DISK_BYTES: usize = 4 << 20;
/// The size of the large commits from disk that are kept for the next slow reader. It is several socket buffers, so that
/// a reader that fills its socket does not push out what the next one needs.
pub(crate) const DISK_CACHE_BYTES: usize = 16 << 20;
/// The most watchers that read the disk at once, so that a crowd of them cannot starve the writes.
pub(crate) const MAX_DISK_READERS: usize = 4;
/// The size of one page of a snapshot in a stream.
pub(crate) const PAGE_BYTES: usize = 1 << 20;
/// About how much memory the views that are kept decoded may take. Past that, those that were read longest ago are dropped.
pub(crate) const MAX_KEPT_VIEW_BYTES: usize = 128 << 20;
/// How many updates of a view are remembered. A reader that is further behind gets the whole view.
pub(crate) const MAX_VIEW_STEPS: usize = 64;
/// The bounds on a view's patches, which may take a quarter of the bytes of its sections. The upper one keeps a patch within
/// the steps that a client applies.
pub(crate) const VIEW_PATCH_BYTES: RangeInclusive<usize> = 2048..=256 << 10;
/// The bounds on how many commits are searched for a view's changes. The search holds up the next commit.
pub(crate) const VIEW_SCAN_COMMITS: RangeInclusive<usize> = 64..=4096;
/// For how many deleted names the group remembers when they went. Past that, it remembers only their folders.
pub(crate) const MAX_MARKS: u32 = 10_000;
/// A smaller value is always sent whole: a delta would save less than a packet's headers.
pub(crate) const MIN_DELTA_BYTES: usize = 256;

// Raft and membership

/// How often an idle member confirms that it is in touch with a quorum.
pub(crate) const QUORUM_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// Commands share one log entry, and entries share one message, up to this size. It takes a millisecond to copy, so a
/// heartbeat never waits long behind it.
pub(crate) const MAX_ENTRY_BYTES: usize = 1 << 20;
/// The most log entries that await their commit. Writes that arrive meanwhile share the next entry and its fsync.
pub(crate) const MAX_ENTRIES_IN_FLIGHT: u32 = 2;
/// The most appends to one follower that await their responses.
pub(crate) const MAX_APPENDS_IN_FLIGHT: usize = 16;
/// The most requests from one peer connection that are served at once.
pub(crate) const MAX_PEER_REQUESTS: usize = 16_384;
/// The largest peer message. It has room for a commit that deleted a full default quota of names.
pub(crate) const MAX_PEER_FRAME_BYTES: usize = 2 << 30;
/// How long a peer may take to accept a connection, its DNS lookup included.
pub(crate) const PEER_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// How much of the end of the Raft log stays in memory, for replication and apply.
pub(crate) const LOG_CACHE_BYTES: usize = 8 << 20;
/// The Raft log is purged after this many bytes, so it holds once to twice as many.
pub(crate) const LOG_PURGE_BYTES: u64 = 64 << 20;
/// A write to the disk, or a batch of entries, that takes this long has stalled. It leaves time for an election before
/// the 5 s in which writes resume. A long `--election-timeout` raises it.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// A batch that changes more records than this gets [`TIME_PER_RECORD`] more for each further one.
pub(crate) const LARGE_BATCH_RECORDS: u64 = 5000;
/// This is about thirty times what a record takes, so that a busy machine does not look stalled.
pub(crate) const TIME_PER_RECORD: Duration = Duration::from_micros(200);
/// A member warns once two syncs in a row have taken this long. A healthy disk needs a few milliseconds.
pub(crate) const SLOW_SYNC: Duration = SLOW_WRITE;
/// A write that takes this long is logged, with where its time went. A healthy group needs a few milliseconds.
pub(crate) const SLOW_WRITE: Duration = Duration::from_millis(100);
/// The least time between two such lines.
pub(crate) const SLOW_WRITE_LOG_INTERVAL: Duration = Duration::from_secs(1);
/// How often an idle member tries a slow disk again, so that its warning ends once the disk has recovered.
pub(crate) const SLOW_DISK_PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// How long a member keeps its Raft log after a purge, so that a member which is a moment behind needs no snapshot.
pub(crate) const SCRUB_DELAY: Duration = Duration::from_secs(2);
/// A member warns of a lookup of a peer's name that takes this long.
pub(crate) const SLOW_LOOKUP: Duration = Duration::from_millis(150);
/// How long a stopping leader waits for its writes to finish, and again for a successor.
pub(crate) const TRANSFER_TIMEOUT: Duration = Duration::from_secs(2);

/// Members warn when their clocks differ by more than this. Synchronized clocks stay far below it.
pub(crate) const MAX_CLOCK_SKEW_MS: u64 = 5000;

/// How often a member compares its digest with those of the others.
pub(crate) const DIGEST_INTERVAL: Duration = Duration::from_secs(2);
/// How long a member waits before it asks about an entry, so that the others have applied that too.
pub(crate) const DIGEST_DELAY: Duration = Duration::from_millis(100);
/// How many recent digests a member remembers for those comparisons. That covers seconds of the heaviest load.
pub(crate) const MAX_DIGESTS: usize = 4096;
/// How often a stream of the members has an event, and how long each member may take to give its status.
pub(crate) const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// How many removed members' ids are remembered. The list is short because it is written with every batch.
pub(crate) const MAX_REMOVED_MEMBERS: usize = 32;
/// How many terms' first entries are remembered, for comparing logs. This list is written with every batch too.
pub(crate) const MAX_TERM_STARTS: usize = 32;

// Security

/// How long a client may take over a TLS handshake.
pub(crate) const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The most tokens in a group. Tokens are outside the quota, so they need a limit of their own.
pub(crate) const MAX_TOKENS: u32 = 10_000;
/// The largest request for a token. It has room for the most prefixes, at 250 bytes each.
pub(crate) const MAX_TOKEN_BYTES: usize = 64 << 10;
/// The longest that a replaced secret may go on working.
pub(crate) const MAX_TOKEN_GRACE: Duration = Duration::from_secs(30 * 24 * 3600);
/// The longest life of a token that expires. It keeps the date far from the end of what the format can show.
pub(crate) const MAX_TOKEN_LIFE: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// How often a member repeats its warning about a token that will soon expire.
pub(crate) const TOKEN_WARNING_INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// The most pairs of a token and a reason whose refusals a server counts. Anybody can make up a token's name.
pub(crate) const MAX_REFUSAL_KINDS: usize = 1024;
/// A server logs one refusal of each such pair in this time, and at most [`MAX_REFUSAL_LINES`] of all.
pub(crate) const REFUSAL_LOG_INTERVAL: Duration = Duration::from_secs(10);
pub(crate) const MAX_REFUSAL_LINES: u32 = 20;

// Relays

/// How often a relay asks again about each token that is in use, and so how long a revoked one works.
pub(crate) const TOKEN_RECHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A relay keeps rechecking a token for this long after its last request, so that a client that polls never waits.
pub(crate) const TOKEN_IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// The most secrets that a relay caches. It has room for two of each token, and for the root token's.
pub(crate) const MAX_CACHED_TOKENS: usize = 2 * MAX_TOKENS as usize + 64;
/// How long upstream may take over a forwarded request. It is a member's own timeouts, plus a second.
pub(crate) const FORWARD_TIMEOUT: Duration = Duration::from_secs(11);
/// How long a relay looks for another endpoint, once it has been behind for as long as `QUORUM_LOST`.
pub(crate) const RELAY_LAST_TRY_TIMEOUT: Duration = Duration::from_millis(600);
/// The longest chain of relays that a request may pass.
pub(crate) const MAX_RELAY_HOPS: usize = 8;

// DNS

/// How long a resolver may cache an answer.
pub(crate) const DNS_TTL_SECONDS: u32 = 1;
/// The largest answer over UDP, which no network needs to fragment.
pub(crate) const MAX_DNS_DATAGRAM_BYTES: u16 = 1232;
/// The most TCP connections at once. They come out of the reserved files, and each lasts for a query or two.
pub(crate) const MAX_DNS_CONNECTIONS: usize = 64;
/// The most threads that answer datagrams. More would only contend for the one socket.
pub(crate) const MAX_DNS_THREADS: usize = 8;
/// How long a connection may take over a query and its answer.
pub(crate) const DNS_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

// Backups

/// The largest record in a backup, which is a value with its name and its note.
pub(crate) const MAX_BACKUP_RECORD_BYTES: usize = VALUE_BYTES + (64 << 10);
/// The most backups that a member sends at once. Each has a thread, and holds about two of its largest values.
pub(crate) const MAX_BACKUPS: usize = 4;
/// The most of a backup that is handed to its connection at once.
pub(crate) const BACKUP_PART_BYTES: usize = 256 << 10;
/// The pieces of a restore are dropped once no more have arrived for this long.
pub(crate) const RESTORE_IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a member waits to apply a restore that the leader has applied, in order to report its tokens.
pub(crate) const RESTORE_APPLY_TIMEOUT: Duration = Duration::from_secs(20);

// Storage

/// The size of one memtable. RocksDB's default of 64 MiB suits a far larger database.
pub(crate) const MEMTABLE_BYTES: usize = 16 << 20;
/// The size of RocksDB's block cache. It is small because it serves only history and old commits.
pub(crate) const BLOCK_CACHE_BYTES: usize = 8 << 20;
/// How many files RocksDB may keep open, which is enough for a full default quota.
pub(crate) const ROCKSDB_OPEN_FILES: i32 = 192;
/// The most of the commit log that one step reads, to trim it or to give versions their rows. It bounds the pause that the
/// step gives writes.
pub(crate) const MAX_TRIM_BYTES: u64 = 1 << 20;
/// The most bytes of commits whose versions have no rows. A start replays those, so this bounds its time and memory. It is more
/// than [`MAX_HISTORY_BYTES`], so that a busy section's versions are dropped first.
pub(crate) const MAX_ROWLESS_BYTES: u64 = 320 << 20;
/// What each change counts as in that, beyond its size.
pub(crate) const ROWLESS_CHANGE_BYTES: u64 = 128;
/// A segment is closed at this size. It is one of RocksDB's blocks, which is the least that a read costs anyway.
pub(crate) const SEGMENT_BYTES: usize = 32 << 10;

// Memory

/// The quota, unless `--quota` gives one or a memory limit calls for less.
pub(crate) const DEFAULT_QUOTA_BYTES: u64 = 1 << 30;
/// The memory that a default quota leaves for all that does not grow with it: buffers, caches and remembered keys.
pub(crate) const BASE_MEMORY_BYTES: u64 = 1 << 30;
/// The memory to plan for each byte of the quota. Sections take up to two, and as much again during a restore.
pub(crate) const MEMORY_PER_QUOTA_BYTE: u64 = 4;
