//! Reading certificates, revocation lists and keys.

use anyhow::{Context, Result, ensure};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use std::path::{Path, PathBuf};

/// Each path is a PEM file, or a directory of them, and must hold at least one item.
pub fn read_all<T: PemObject>(paths: &[PathBuf], what: &str) -> Result<Vec<T>> {
    let in_file = |path: &Path| -> Result<Vec<T>> {
        Ok(T::pem_slice_iter(&read(path)?).collect::<Result<_, _>>()?)
    };
    let mut all = Vec::new();
    for path in paths {
        let items = match path.read_dir() {
            Ok(entries) => entries
                .flatten()
                .filter(|entry| entry.path().is_file())
                .map(|entry| in_file(&entry.path()))
                .filter_map(Result::ok)
                .flatten()
                .collect(),
            Err(_) => in_file(path)
                .with_context(|| format!("cannot read the {what} in {}", path.display()))?,
        };
        ensure!(!items.is_empty(), "there is no {what} in {}, in PEM form", path.display());
        all.extend(items);
    }
    Ok(all)
}

/// In PEM or DER form.
pub fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let bytes =
        read(path).with_context(|| format!("cannot read the client key in {}", path.display()))?;
    let key = PrivateKeyDer::from_pem_slice(&bytes).ok().or_else(|| bytes.try_into().ok());
    key.with_context(|| {
        format!(
            "there is no unencrypted client key in {}; decrypt one with openssl pkey",
            path.display()
        )
    })
}

/// A pipe or a device could block past every deadline.
fn read(path: &Path) -> Result<Vec<u8>> {
    ensure!(path.metadata()?.is_file(), "it is not a plain file");
    let bytes = std::fs::read(path)?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
