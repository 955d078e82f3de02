//! The baseline: one nginx process that proxies requests without parsing their bodies.

use std::net::{SocketAddr, TcpListener, TcpStream};

use anyhow::Result;
use tempfile::TempDir;

use crate::machine::Machine;
use crate::process::{Process, build_pinned_command};

pub struct Nginx {
    pub process: Process,
    address: SocketAddr,
    _directory: TempDir,
}

impl Nginx {
    pub fn get_url(&self) -> String {
        format!("http://{}/mcp", self.address)
    }

    pub fn start_proxy(machine: &Machine, upstream: SocketAddr) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        // nginx does not report the port that it bound, so an unused one is selected first.
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        std::fs::write(directory.path().join("nginx.conf"), format_config(address, upstream))?;
        let mut command = build_pinned_command(&machine.gateway_core.to_string(), &machine.nginx_path);
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory.path());
        let try_connect = |_: &str| TcpStream::connect(address).ok();
        let (process, _) = Process::start_server(&mut command, &directory.path().join("log"), try_connect)?;
        Ok(Self { process, address, _directory: directory })
    }
}

/// Overrides the defaults that would slow nginx: closing connections, and buffering large bodies in files.
fn format_config(address: SocketAddr, upstream: SocketAddr) -> String {
    format!(
        "daemon off;
        master_process off;
        pid nginx.pid;
        events {{ worker_connections 8192; }}
        http {{
            access_log off;
            client_body_temp_path tmp; proxy_temp_path tmp;
            fastcgi_temp_path tmp; scgi_temp_path tmp; uwsgi_temp_path tmp;
            keepalive_requests 1000000000;
            keepalive_timeout 1h;
            client_body_buffer_size 1m;
            upstream mcp {{ server {upstream}; keepalive 4096; keepalive_requests 1000000000; }}
            server {{
                listen {address} backlog=4096;
                location / {{
                    proxy_pass http://mcp;
                    proxy_http_version 1.1;
                    proxy_set_header Connection \"\";
                    proxy_buffering off;
                    proxy_buffer_size 64k;
                    proxy_buffers 8 64k;
                }}
            }}
        }}"
    )
}
