//! libpq's password file, usually `~/.pgpass`.

use anyhow::{Result, ensure};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Looks up `host:port:database:user`. `Err` says why the file was passed over.
pub fn look_up(path: &Path, wanted: [&str; 4]) -> Result<Option<Vec<u8>>> {
    let Ok(file) = path.metadata() else { return Ok(None) };
    ensure!(file.is_file(), "{} was ignored because it is not a plain file", path.display());
    ensure!(
        file.permissions().mode() & 0o077 == 0,
        "{} was ignored because others can read it; chmod 600 it",
        path.display()
    );
    let matching = |line: &[u8]| {
        let fields = split_escaped(line.strip_suffix(b"\r").unwrap_or(line));
        let matches = fields
            .iter()
            .zip(wanted)
            .all(|(field, wanted)| field == b"*" || field == wanted.as_bytes());
        fields.into_iter().nth(4).filter(|_| matches)
    };
    let bytes = std::fs::read(path).unwrap_or_default();
    let lines =
        bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).split(|&byte| byte == b'\n');
    Ok(lines.filter(|line| !line.starts_with(b"#")).find_map(matching))
}

fn split_escaped(line: &[u8]) -> Vec<Vec<u8>> {
    let (mut fields, mut field) = (Vec::new(), Vec::new());
    let mut bytes = line.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => field.push(bytes.next().unwrap_or(b'\\')),
            b':' => fields.push(std::mem::take(&mut field)),
            _ => field.push(byte),
        }
    }
    fields.push(field);
    fields
}
