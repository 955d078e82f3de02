//! Downloads the embedding model. Only `mcphub model pull` calls this.

use std::path::Path;

use anyhow::{Context, ensure};
use sha2::{Digest, Sha256};

use super::model::WEIGHTS_FILE;
use crate::digest::encode_hex;
use crate::http_client::{NetworkSettings, download_file};

pub const REPOSITORY: &str = "sentence-transformers/all-MiniLM-L6-v2";
const REVISION: &str = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41";
/// Each file with its SHA-256 checksum. The weights are last, because their presence marks a model as installed.
const FILES: [(&str, &str); 3] = [
    ("config.json", "953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41"),
    ("tokenizer.json", "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037"),
    (WEIGHTS_FILE, "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db"),
];
const MAX_FILE_BYTES: usize = 128 << 20;

/// Downloads the files that are missing or corrupt in `directory`. Passes each name to `on_file_start` first.
pub fn download_model(directory: &Path, on_file_start: impl Fn(&str)) -> anyhow::Result<()> {
    let endpoint = std::env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let network = NetworkSettings::from_current_process();
    std::fs::create_dir_all(directory).with_context(|| format!("cannot create {}", directory.display()))?;
    for (name, expected_checksum) in FILES {
        let has_expected_checksum = |bytes: &[u8]| encode_hex(&Sha256::digest(bytes)) == expected_checksum;
        if std::fs::read(directory.join(name))
            .is_ok_and(|existing_bytes| has_expected_checksum(&existing_bytes))
        {
            continue;
        }
        on_file_start(name);
        let url = format!("{}/{REPOSITORY}/resolve/{REVISION}/{name}", endpoint.trim_end_matches('/'));
        let hint = "try again, or set HF_ENDPOINT to a mirror or `search.model` to a directory";
        let bytes = runtime
            .block_on(download_file(&network, &url, MAX_FILE_BYTES))
            .with_context(|| format!("cannot download {name}; {hint}"))?;
        ensure!(
            has_expected_checksum(&bytes),
            "{name} does not have the expected checksum, so it was not kept; try again"
        );
        crate::os::write_atomically(&directory.join(name), &bytes)?;
    }
    Ok(())
}
