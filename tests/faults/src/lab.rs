//! The hosts that members and relays run on. Each has a network namespace on one bridge, and a member's host also has a
//! small ext4 of its own. All of it is inside the suite's own namespaces, so it disappears when the suite exits.

use std::{
    fs,
    io::Write,
    ops::Range,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};

/// The number of hosts for members: five for the largest group, and one for a member that joins.
pub(crate) const MEMBER_HOSTS: usize = 6;
/// The hosts for relays. They come after the members' hosts, and their disks are plain directories.
pub(crate) const RELAY_HOSTS: Range<usize> = MEMBER_HOSTS..MEMBER_HOSTS + 3;
pub(crate) const HTTP_PORT: u16 = 7400;
pub(crate) const PEER_PORT: u16 = 7401;
const DISK_BYTES: u64 = 400 << 20;
/// The environment variable that tells this program that it runs in its own namespaces.
const INSIDE_VARIABLE: &str = "WAYPOST_FAULTS_INSIDE";

/// Runs this program again in namespaces of its own. It returns at once if the program is already in them.
pub fn enter() -> anyhow::Result<()> {
    if std::env::var_os(INSIDE_VARIABLE).is_some() && std::process::id() == 1 {
        return Ok(());
    }
    ensure!(
        rustix::process::geteuid().is_root(),
        "the fault suite needs root, for its namespaces and its loop devices"
    );
    let mut unshare = Command::new("unshare");
    unshare
        .args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"])
        .env(INSIDE_VARIABLE, "1");
    Err(unshare
        .arg(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .exec())
    .context("cannot run unshare")
}

fn run_with_input(command: &mut Command, input: &str) -> anyhow::Result<()> {
    let spawned = command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = spawned.with_context(|| format!("cannot run {command:?}"))?;
    child
        .stdin
        .take()
        .context("it has no input")?
        .write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    ensure!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}

/// Runs a command line that is split at every space. That is safe because the paths are the lab's own.
fn run(command_line: &str) -> anyhow::Result<()> {
    let (program, arguments) = command_line.split_once(' ').unwrap_or((command_line, ""));
    run_with_input(Command::new(program).args(arguments.split(' ')), "")
}

pub(crate) fn is_relay(host: usize) -> bool {
    RELAY_HOSTS.contains(&host)
}

/// Returns the name of the host's member or relay.
pub(crate) fn name(host: usize) -> String {
    if is_relay(host) {
        format!("r{host}")
    } else {
        format!("n{host}")
    }
}

pub(crate) fn ip(host: usize) -> String {
    debug_assert!(host < RELAY_HOSTS.end);
    format!("10.77.0.{}", 10 + host)
}

/// Returns the name by which members look each other up.
pub(crate) fn host_name(host: usize) -> String {
    format!("{}.test", name(host))
}

/// Returns a command that runs `program` in the host's network namespace.
pub(crate) fn on_host(host: usize, program: &Path) -> Command {
    // `ip netns exec` would copy the mounts, and so keep other hosts' disks from being unmounted.
    let mut command = Command::new("nsenter");
    command.arg(format!("--net=/run/netns/h{host}")).arg(program);
    command
}

/// Creates the bridge, and each host's network namespace and mount point.
pub fn build() -> anyhow::Result<()> {
    for command_line in [
        "mount -t tmpfs -o size=4g tmpfs /run",
        "ip link set lo up",
        "ip link add hub type bridge",
        "ip address add 10.77.0.1/24 dev hub",
        "ip link set hub up",
    ] {
        run(command_line)?;
    }
    for host in 0..RELAY_HOSTS.end {
        run(&format!("ip netns add h{host}"))?;
        run(&format!(
            "ip link add to{host} master hub up type veth peer name eth0 netns h{host}"
        ))?;
        run(&format!("ip -n h{host} address add {}/24 dev eth0", ip(host)))?;
        run(&format!("ip -n h{host} link set eth0 up"))?;
        run(&format!("ip -n h{host} link set lo up"))?;
        fs::create_dir(disk(host))?;
    }
    Ok(())
}

/// Replaces the host's rules for dropping packets. Each rule is an nftables match. One that starts with `ip daddr` is for
/// outgoing packets, and the others are for incoming ones.
pub(crate) fn set_drops(host: usize, rules: &[String]) -> anyhow::Result<()> {
    let chain = |hook: &str| {
        let of_hook = rules
            .iter()
            .filter(|rule| rule.starts_with("ip daddr") == (hook == "output"));
        let rules: String = of_hook.map(|rule| format!("{rule} drop\n")).collect();
        format!("chain {hook} {{\ntype filter hook {hook} priority 0\n{rules}}}\n")
    };
    let script = format!(
        "flush ruleset\ntable ip faults {{\n{}{}}}\n",
        chain("input"),
        chain("output")
    );
    run_with_input(on_host(host, Path::new("nft")).args(["-f", "-"]), &script)
}

pub(crate) fn data_dir(host: usize) -> PathBuf {
    disk(host).join("data")
}

fn disk(host: usize) -> PathBuf {
    format!("/run/disk{host}").into()
}

fn mount(host: usize) -> anyhow::Result<()> {
    run(&format!("mount -o loop /run/disk{host}.img /run/disk{host}"))
}

/// Gives the host an empty disk in the place of any that it has.
pub(crate) fn new_disk(host: usize) -> anyhow::Result<()> {
    let image = disk(host).with_extension("img");
    if image.exists() {
        run(&format!("umount /run/disk{host}"))?;
        fs::remove_file(&image)?;
    }
    fs::File::create(&image)?.set_len(DISK_BYTES)?;
    run(&format!("mkfs.ext4 -q -m 0 -b 4096 /run/disk{host}.img"))?;
    mount(host)
}

/// Simulates a power cut by stopping the file system without writing anything more, as xfstests does. All data, sizes
/// and names that were not synced are lost. The host's member must already be dead.
pub(crate) fn cut_power(host: usize) -> anyhow::Result<()> {
    run(&format!("xfs_io -x -c shutdown /run/disk{host}"))?;
    run(&format!("umount /run/disk{host}"))?;
    mount(host)
}

/// Fills the host's disk with a file, until only `spare_bytes` are free.
pub(crate) fn fill_disk(host: usize, spare_bytes: u64) -> anyhow::Result<()> {
    // `fallocate` fails for lack of space, but keeps all the space that it got.
    let _ = run(&format!("fallocate -l {DISK_BYTES} /run/disk{host}/filler"));
    let filler = fs::File::options().write(true).open(disk(host).join("filler"))?;
    Ok(filler.set_len(filler.metadata()?.len().saturating_sub(spare_bytes))?)
}

/// Frees the space that [`fill_disk`] took.
pub(crate) fn unfill_disk(host: usize) {
    let _ = fs::remove_file(disk(host).join("filler"));
}
