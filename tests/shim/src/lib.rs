//! Slows down or stalls a process's disk and its DNS, when it is loaded with `LD_PRELOAD`.
//!
//! `waypost-slow` controls it, through the folder that `SHIM_FOLDER` names. The file `delays` there has three numbers of
//! 8 bytes: the milliseconds that a write to a file, a sync and a lookup take. The file `hosts` has a name and an IP address
//! on each line. A name that ends in `.test` is looked up there alone, and fails as with a dead server if it is missing.
#![cfg(target_os = "linux")]

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    fs::{self, File},
    os::fd::AsRawFd,
    path::PathBuf,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

const WRITE: usize = 0;
const SYNC: usize = 1;
const LOOKUP: usize = 2;

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| std::env::var_os("SHIM_FOLDER").unwrap_or_default().into());

/// The file `delays`, mapped into memory so that a call that is not delayed costs no system call.
static DELAYS_MS: LazyLock<Option<&'static [AtomicU64; 3]>> = LazyLock::new(|| {
    let file = File::open(FOLDER.join("delays")).ok()?;
    let bytes = size_of::<[AtomicU64; 3]>();
    // SAFETY: The file has that many bytes, the mapping is never removed, and it is only read.
    unsafe {
        let mapped = libc::mmap(
            std::ptr::null_mut(),
            bytes,
            libc::PROT_READ,
            libc::MAP_SHARED,
            file.as_raw_fd(),
            0,
        );
        (mapped != libc::MAP_FAILED).then(|| &*mapped.cast())
    }
});

fn delay(kind: usize) -> Duration {
    Duration::from_millis(DELAYS_MS.map_or(0, |delays| delays[kind].load(Relaxed)))
}

/// Waits out a delay. It reads that again and again, so that lifting a stall frees the calls that are in it.
fn wait(kind: usize) {
    let started = Instant::now();
    while started.elapsed() < delay(kind) {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Whether `fd` is a file, other than the process's output and its log.
fn is_data_file(fd: c_int) -> bool {
    // SAFETY: Zeros are a valid `stat`, and `fstat` writes only to that.
    let mut status: libc::stat = unsafe { std::mem::zeroed() };
    fd > 2 && unsafe { libc::fstat(fd, &raw mut status) } == 0 && status.st_mode & libc::S_IFMT == libc::S_IFREG
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(fd: c_int, bytes: *const c_void, count: usize) -> isize {
    if !delay(WRITE).is_zero() && is_data_file(fd) {
        wait(WRITE);
    }
    // SAFETY: The arguments are the caller's, for the same system call.
    unsafe { libc::syscall(libc::SYS_write, fd, bytes, count) as isize }
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(fd: c_int) -> c_int {
    wait(SYNC);
    // SAFETY: It takes no pointer.
    unsafe { libc::syscall(libc::SYS_fdatasync, fd) as c_int }
}

#[unsafe(no_mangle)]
extern "C" fn fsync(fd: c_int) -> c_int {
    wait(SYNC);
    // SAFETY: It takes no pointer.
    unsafe { libc::syscall(libc::SYS_fsync, fd) as c_int }
}

fn listed_address(name: &str) -> Option<CString> {
    let hosts = fs::read_to_string(FOLDER.join("hosts")).ok()?;
    let (_, address) = hosts
        .lines()
        .filter_map(|line| line.split_once(' '))
        .find(|(listed, _)| *listed == name)?;
    CString::new(address).ok()
}

type Lookup =
    unsafe extern "C" fn(*const c_char, *const c_char, *const libc::addrinfo, *mut *mut libc::addrinfo) -> c_int;

#[unsafe(no_mangle)]
unsafe extern "C" fn getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: *const libc::addrinfo,
    result: *mut *mut libc::addrinfo,
) -> c_int {
    // SAFETY: The next `getaddrinfo` is the C library's, which has this type. `node` is null or a C string.
    let real =
        unsafe { std::mem::transmute::<*mut c_void, Lookup>(libc::dlsym(libc::RTLD_NEXT, c"getaddrinfo".as_ptr())) };
    let name = if node.is_null() {
        "".into()
    } else {
        unsafe { CStr::from_ptr(node) }.to_string_lossy()
    };
    if !name.ends_with(".test") {
        // SAFETY: The arguments are the caller's.
        return unsafe { real(node, service, hints, result) };
    }
    wait(LOOKUP);
    match listed_address(&name) {
        // SAFETY: `address` outlives the call, and the other arguments are the caller's.
        Some(address) => unsafe { real(address.as_ptr(), service, hints, result) },
        None => libc::EAI_AGAIN,
    }
}
