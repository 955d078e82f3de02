//! Every call that depends on the operating system. Linux and macOS are supported.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Resource, Rlimit, Signal};
use tokio::signal::unix::{SignalKind, signal};

pub fn get_user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Creates `path` if needed, and sets its mode to 0700. Fails unless it is a directory that this user owns.
pub fn ensure_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let metadata = fs::symlink_metadata(path)?;
    if !metadata.is_dir() || metadata.uid() != get_user_id() {
        return Err(io::Error::other(format!("{} is not a directory of this user", path.display())));
    }
    if metadata.mode() & 0o077 != 0 {
        rustix::fs::chmod(path, rustix::fs::Mode::RWXU)?;
    }
    Ok(())
}

/// Opens a file for appending; a new one is readable by this user only.
pub fn open_private_for_append(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).append(true).mode(0o600).open(path)
}

/// Replaces a file's content atomically. It follows symbolic links and keeps the mode; a new file gets 0600.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    AtomicFile::new(path, content, false)?.commit_file()
}

/// The new content of a file, written to a temporary file in the same directory until it is committed.
pub struct AtomicFile {
    temporary_file: tempfile::NamedTempFile,
    target_path: PathBuf,
}

impl AtomicFile {
    /// With `is_private`, the file gets mode 0600 instead of keeping its mode.
    pub fn new(path: &Path, mut content: impl Read, is_private: bool) -> io::Result<Self> {
        let target_path = resolve_symlinks(path);
        let directory = target_path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(directory)?;
        let mut temporary_file = tempfile::Builder::new().prefix(".mcphub-").tempfile_in(directory)?;
        let file = temporary_file.as_file_mut();
        io::copy(&mut content, file)?;
        if let Ok(old_metadata) = fs::metadata(&target_path) {
            if !is_private {
                file.set_permissions(old_metadata.permissions())?;
            }
            // This fails unless the process runs as root, the only case in which the owner needs restoring.
            let _ = std::os::unix::fs::fchown(&*file, Some(old_metadata.uid()), Some(old_metadata.gid()));
        }
        file.sync_all()?;
        Ok(Self { temporary_file, target_path })
    }

    /// Renames the temporary file over the target, and makes the rename durable.
    pub fn commit_file(self) -> io::Result<()> {
        // The parent of a bare file name is the empty path.
        let directory = self.target_path.parent().filter(|parent| parent.is_dir()).unwrap_or(Path::new("."));
        // It is opened first, so that a failure to open it leaves the target unchanged.
        let directory = File::open(directory)?;
        self.temporary_file.persist(self.target_path)?;
        directory.sync_all()
    }
}

/// The file that a write to `path` would change, even if `path` is a dangling link or does not exist.
fn resolve_symlinks(path: &Path) -> PathBuf {
    if let Ok(canonical_path) = fs::canonicalize(path) {
        return canonical_path;
    }
    match fs::read_link(path) {
        Ok(link_target) => path.parent().unwrap_or(path).join(link_target),
        Err(_) => path.into(),
    }
}

/// Makes the creation, renaming or removal of the entries of `directory` survive a power failure.
pub fn sync_directory(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

/// Turns the error for a missing file into `None`.
pub fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// This program's path, also after an upgrade has replaced the file.
pub fn get_current_executable() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    // Linux appends this suffix once the file has been unlinked.
    let original_path = path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map(PathBuf::from);
    Ok(original_path.unwrap_or(path))
}

/// Leaves the caller's terminal and process group, so that their signals do not reach this process.
pub fn start_new_session() -> io::Result<()> {
    Ok(rustix::process::setsid().map(drop)?)
}

/// Redirects standard error to the null device, so that the reader of its pipe gets end-of-file.
pub fn close_stderr() -> io::Result<()> {
    Ok(rustix::stdio::dup2_stderr(OpenOptions::new().write(true).open("/dev/null")?)?)
}

/// False once the other end of standard output has been closed.
pub fn stdout_has_reader() -> bool {
    let mut stdout = [PollFd::from_borrowed_fd(rustix::stdio::stdout(), PollFlags::OUT)];
    let _ = rustix::event::poll(&mut stdout, Some(&Default::default()));
    !stdout[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

/// The id of the process at the other end of `stream`.
pub fn get_peer_process_id(stream: std::os::unix::net::UnixStream) -> Option<i32> {
    // Only tokio offers this on both Linux and macOS. Its runtime cannot be dropped on a thread of another runtime.
    let read_credentials = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().ok()?;
        let _context = runtime.enter();
        stream.set_nonblocking(true).ok()?;
        tokio::net::UnixStream::from_std(stream).ok()?.peer_cred().ok()?.pid()
    };
    std::thread::spawn(read_credentials).join().ok()?
}

/// Raises the soft limit on open files. Each client holds a descriptor, and the default is often 1,024 or less.
pub fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    // macOS rejects a limit above `OPEN_MAX` (10,240), whatever the hard limit is.
    for candidate_limit in [65_536, 10_240] {
        let new_limit = maximum.unwrap_or(u64::MAX).min(candidate_limit);
        if current.is_none_or(|current| current >= new_limit) {
            return;
        }
        if rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(new_limit), maximum }).is_ok()
        {
            return;
        }
    }
}

/// The soft limit on open files. A limit above 2^20, or none, counts as 2^20.
pub fn get_descriptor_limit() -> usize {
    rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20) as usize
}

/// Makes a write beyond the file size limit fail with an error instead of killing the process.
pub fn ignore_file_size_signal() -> io::Result<()> {
    signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).map(drop)
}

/// Installs handlers for SIGTERM and SIGINT. The future completes when either arrives.
pub fn listen_for_termination() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// A child process and its descendants, which are signaled together.
#[derive(Debug, Clone, Copy)]
pub struct ProcessGroup(Pid);

impl ProcessGroup {
    pub fn spawn_leader(command: &mut tokio::process::Command) -> io::Result<(tokio::process::Child, Self)> {
        let child = command.process_group(0).spawn()?;
        let group = child
            .id()
            .and_then(Self::from_leader_id)
            .ok_or_else(|| io::Error::other("the child has no id"))?;
        Ok((child, group))
    }

    /// Rejects 0 and 1, with which `kill` would signal this process's own group or every process.
    pub fn from_leader_id(id: u32) -> Option<Self> {
        Pid::from_raw(i32::try_from(id).ok().filter(|id| *id > 1)?).map(Self)
    }

    pub fn get_id(self) -> u32 {
        self.0.as_raw_pid().unsigned_abs()
    }

    pub fn is_alive(self) -> bool {
        rustix::process::test_kill_process_group(self.0).is_ok()
    }

    /// Sends SIGTERM. Does nothing if the group has already exited.
    pub fn send_sigterm(self) {
        let _ = rustix::process::kill_process_group(self.0, Signal::TERM);
    }

    /// Sends SIGKILL. Does nothing if the group has already exited.
    pub fn send_sigkill(self) {
        let _ = rustix::process::kill_process_group(self.0, Signal::KILL);
    }

    /// The leader's start time, which distinguishes it from a later process with the same id.
    pub fn get_start_time(self) -> Option<String> {
        if cfg!(target_os = "linux") {
            let stat = fs::read_to_string(format!("/proc/{}/stat", self.get_id())).ok()?;
            // `starttime` is the 20th field after the command name, which may itself contain spaces and `)`.
            stat.rsplit_once(')')?.1.split_whitespace().nth(19).map(String::from)
        } else {
            read_command_output("/bin/ps", &["-o", "lstart=", "-p", &self.get_id().to_string()])
        }
    }
}

/// Changes with each reboot, which invalidates all recorded process ids.
pub fn get_boot_id() -> String {
    let id = if cfg!(target_os = "linux") {
        fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
    } else {
        read_command_output("/usr/sbin/sysctl", &["-n", "kern.bootsessionuuid"])
    };
    id.unwrap_or_default().trim().into()
}

fn read_command_output(program: &str, arguments: &[&str]) -> Option<String> {
    let output = std::process::Command::new(program).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

/// Bytes that this user may still write on the disk that holds `path`.
pub fn get_free_bytes(path: &Path) -> io::Result<u64> {
    let file_system = rustix::fs::statvfs(path)?;
    Ok(file_system.f_bavail.saturating_mul(file_system.f_frsize))
}

/// A file's modification time and size, or `None` if its metadata cannot be read.
pub type FileFingerprint = Option<(std::time::SystemTime, u64)>;

pub fn get_file_fingerprint(path: &Path) -> FileFingerprint {
    fs::metadata(path).and_then(|metadata| Ok((metadata.modified()?, metadata.len()))).ok()
}

/// Runs `$BROWSER`, or the platform's default opener. Returns false if that cannot be started.
pub fn open_in_browser(url: &str) -> bool {
    let default_opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let mut command =
        std::process::Command::new(std::env::var_os("BROWSER").unwrap_or(default_opener.into()));
    command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().is_ok()
}
