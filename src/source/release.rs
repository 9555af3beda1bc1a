//! Downloads the releases that pins name.

use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use git2::Oid;

use super::{Sources, tarball};
use crate::bail_with_code;
use crate::config::pins::Release;
use crate::model::credentials::{append_path, redact_output, strip_credentials};
use crate::model::error::Exit;
use crate::model::event::Stage;
use crate::sys::platform;
use crate::sys::process::check_interrupt;

const RELEASES_URL: &str = "https://www.python.org/ftp/python";
/// Names a mirror of [`RELEASES_URL`]. If it is set, no other source is tried.
const MIRROR_VARIABLE: &str = "CPATCH_RELEASES_URL";

pub fn import_release(sources: &Sources, name: &str, release: &Release) -> Result<Oid> {
    sources.get_or_import_tree(&release.sha256, || {
        if sources.offline {
            bail_with_code!(
                NoVerdict,
                "{name} is not in the store yet. Run once without --offline, or give its archive as --rev"
            );
        }
        let temp_directory = sources.store.create_temp_directory()?;
        let archive = temp_directory.path().join("archive");
        download_release(name, release, &archive)?;
        tarball::unpack_archive(sources.objects, &archive)
    })
}

fn download_release(name: &str, release: &Release, destination: &Path) -> Result<()> {
    let stage = Stage::new(format!("fetch {name}"), 100);
    let mirror = std::env::var(MIRROR_VARIABLE).ok();
    let mut apt_error = String::new();
    if mirror.is_none() {
        let result = platform::download_from_distribution(&release.debian, destination);
        match result.and_then(|()| verify_checksum(release, destination)) {
            Ok(()) => return Ok(()),
            Err(error) => apt_error = format!("\n  the apt mirror: {error:#}"),
        }
        check_interrupt()?;
    }
    let url = append_path(mirror.as_deref().unwrap_or(RELEASES_URL), &release.archive);
    let result = download_url(&url, destination, &stage);
    result.and_then(|()| verify_checksum(release, destination)).map_err(|error| {
        Exit::from_error(&error).to_error(format!(
            "cannot download {name}:{}\n  {}: {}\n\
             Try again, set {MIRROR_VARIABLE} to a mirror, or give the archive as --rev",
            redact_output(&apt_error, &[]),
            strip_credentials(&url),
            redact_output(&format!("{error:#}"), &[&url])
        ))
    })
}

fn verify_checksum(release: &Release, archive: &Path) -> Result<()> {
    let actual_sha256 = tarball::compute_sha256(archive)?;
    if actual_sha256 != release.sha256 {
        bail_with_code!(
            BadInput,
            "wrong checksum: the pin's sha256 is {}, this file's is {actual_sha256}",
            release.sha256
        );
    }
    Ok(())
}

fn download_url(url: &str, destination: &Path, stage: &Stage) -> Result<()> {
    const MAX_ARCHIVE_BYTES: u64 = 200 << 20;
    // This fails only if a provider is already installed, and cpatch installs no other.
    #[expect(deprecated, reason = "a public file with a pinned checksum needs no post-quantum TLS")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let config = ureq::Agent::config_builder()
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_global(Some(Duration::from_secs(1800)));
    let body = config.build().new_agent().get(url).call()?.into_body();
    let length = body.content_length().unwrap_or(MAX_ARCHIVE_BYTES).max(1);
    let mut body = body.into_reader().take(MAX_ARCHIVE_BYTES);
    let mut file = std::fs::File::create(destination)?;
    let mut chunk = vec![0; 1 << 16];
    let mut received_bytes = 0;
    while let byte_count @ 1.. = body.read(&mut chunk)? {
        check_interrupt()?;
        file.write_all(&chunk[..byte_count])?;
        received_bytes += byte_count as u64;
        stage.set_position(100 * received_bytes / length);
    }
    Ok(())
}
