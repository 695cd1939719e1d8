//! The hosts that members run on: each has a network namespace on one bridge, and a small ext4 of
//! its own. All of it is inside the suite's own namespaces, and so goes when the suite does.

use std::{
    fs,
    io::Write,
    ops::Range,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};

/// Five members, and one to join.
pub(crate) const HOSTS: usize = 6;
/// These hosts come after the members', and their disks are plain directories.
pub(crate) const RELAYS: Range<usize> = HOSTS..HOSTS + 3;
pub(crate) const PEER_PORT: u16 = 7401;
const DISK_BYTES: u64 = 400 << 20;
const INSIDE: &str = "WAYPOST_FAULTS_INSIDE";

/// Runs this program again in namespaces of its own, unless it already is.
pub fn enter() -> anyhow::Result<()> {
    if std::env::var_os(INSIDE).is_some() && std::process::id() == 1 {
        return Ok(());
    }
    ensure!(
        rustix::process::geteuid().is_root(),
        "the fault suite needs root, for its namespaces and its loop devices"
    );
    let mut unshare = Command::new("unshare");
    unshare.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]).env(INSIDE, "1");
    Err(unshare.arg(std::env::current_exe()?).args(std::env::args_os().skip(1)).exec()).context("cannot run unshare")
}

fn run_with(command: &mut Command, input: &str) -> anyhow::Result<()> {
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.with_context(|| format!("cannot run {command:?}"))?;
    child.stdin.take().context("it has no input")?.write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// No word has a space in it: the paths are the lab's own.
fn run(words: &str) -> anyhow::Result<()> {
    let (program, arguments) = words.split_once(' ').unwrap_or((words, ""));
    run_with(Command::new(program).args(arguments.split(' ')), "")
}

pub(crate) fn ip(host: usize) -> String {
    format!("10.77.0.{}", 10 + host)
}

pub(crate) fn on_host(host: usize, program: &Path) -> Command {
    // `ip netns exec` would copy the mounts, and so keep other hosts' disks from being unmounted.
    let mut command = Command::new("nsenter");
    command.arg(format!("--net=/run/netns/h{host}")).arg(program);
    command
}

pub fn build() -> anyhow::Result<()> {
    for words in [
        "mount -t tmpfs -o size=4g tmpfs /run",
        "ip link set lo up",
        "ip link add hub type bridge",
        "ip address add 10.77.0.1/24 dev hub",
        "ip link set hub up",
    ] {
        run(words)?;
    }
    for host in 0..RELAYS.end {
        run(&format!("ip netns add h{host}"))?;
        run(&format!("ip link add to{host} master hub up type veth peer name eth0 netns h{host}"))?;
        run(&format!("ip -n h{host} address add {}/24 dev eth0", ip(host)))?;
        run(&format!("ip -n h{host} link set eth0 up"))?;
        run(&format!("ip -n h{host} link set lo up"))?;
        fs::create_dir(disk(host))?;
    }
    Ok(())
}

/// Replaces the host's rules for what it drops on arrival, in nftables' words.
pub(crate) fn set_drops(host: usize, rules: &[String]) -> anyhow::Result<()> {
    let rules: String = rules.iter().map(|rule| format!("{rule} drop\n")).collect();
    let script = format!(
        "flush ruleset\ntable ip faults {{\nchain input {{\ntype filter hook input priority 0\n{rules}}}\n}}\n"
    );
    run_with(on_host(host, Path::new("nft")).args(["-f", "-"]), &script)
}

pub(crate) fn disk(host: usize) -> PathBuf {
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
    run(&format!("mkfs.ext4 -q -m 0 -b 4096 /run/disk{host}.img")).and_then(|()| mount(host))
}

/// Stops the file system without writing anything more, as xfstests does, so that all that was not
/// synced is gone: data, sizes and names alike. Its member must be dead.
pub(crate) fn cut_power(host: usize) -> anyhow::Result<()> {
    run(&format!("xfs_io -x -c shutdown /run/disk{host}"))?;
    run(&format!("umount /run/disk{host}")).and_then(|()| mount(host))
}

/// Takes all the free space but `spare_bytes`.
pub(crate) fn fill(host: usize, spare_bytes: u64) -> anyhow::Result<()> {
    // It fails for want of space, having taken what there is.
    let _ = run(&format!("fallocate -l {DISK_BYTES} /run/disk{host}/filler"));
    let filler = fs::File::options().write(true).open(disk(host).join("filler"))?;
    Ok(filler.set_len(filler.metadata()?.len().saturating_sub(spare_bytes))?)
}

pub(crate) fn free(host: usize) {
    let _ = fs::remove_file(disk(host).join("filler"));
}
