//! A command on a pseudo-terminal, with an emulated screen.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::assertions::{TEST_TIMEOUT, wait_until};
use super::process::ChildGuard;

const ROW_COUNT: u16 = 24;

pub struct Terminal {
    pub process: ChildGuard,
    controller: File,
    device: File,
    screen: Arc<Mutex<vt100::Parser>>,
}

impl Terminal {
    pub fn start_process(mut command: Command, width: u16) -> Self {
        let controller = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        rustix::io::fcntl_setfd(&controller, rustix::io::FdFlags::CLOEXEC).unwrap();
        grantpt(&controller).and_then(|()| unlockpt(&controller)).unwrap();
        let name = ptsname(&controller, Vec::new()).unwrap().into_string().unwrap();
        let device = File::options().read(true).write(true).open(name).unwrap();
        tcsetwinsize(&device, Winsize { ws_row: ROW_COUNT, ws_col: width, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        let clone_device = || device.try_clone().unwrap();
        // Without a session of its own it would take its size from the terminal that runs the tests.
        let start_session = || Ok(rustix::process::setsid().map(drop)?);
        // SAFETY: `setsid` is async-signal-safe.
        unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, start_session) };
        let process = ChildGuard(
            command.stdin(clone_device()).stdout(clone_device()).stderr(clone_device()).spawn().unwrap(),
        );

        let parser = vt100::Parser::new(ROW_COUNT.try_into().unwrap(), width.try_into().unwrap(), 0);
        let screen = Arc::new(Mutex::new(parser));
        let mut reader = controller.try_clone().unwrap();
        let reader_screen = screen.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                reader_screen.lock().process(&buffer[..count]);
            }
        });
        Self { process, controller, device, screen }
    }

    pub fn press_keys(&mut self, keys: &str) -> &mut Self {
        self.controller.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Returns the screen once it contains `text`. Consecutive spaces are treated as one.
    #[track_caller]
    pub fn wait_for_screen_text(&self, text: &str) -> String {
        let started_at = Instant::now();
        wait_until(text, || {
            let rows = Vec::from_iter(self.screen.lock().screen().rows(0, u16::MAX));
            let screen = rows.join("\n");
            assert!(started_at.elapsed() < TEST_TIMEOUT / 2, "`{text}` is not on the screen:\n{screen}");
            mcphub::text::collapse_whitespace(&screen).contains(text).then_some(screen)
        })
    }

    /// Whether echo, canonical mode, the main screen and the cursor have been restored.
    pub fn is_restored(&self) -> bool {
        let parser = self.screen.lock();
        tcgetattr(&self.device).unwrap().local_modes.contains(LocalModes::ECHO | LocalModes::ICANON)
            && !parser.screen().alternate_screen()
            && !parser.screen().hide_cursor()
    }
}
