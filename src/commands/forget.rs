//! `lockrun forget`

use super::finish::{Result, print};
use super::past::with_scope;
use super::with_store::{ctrl_c, required_key, settings, with_store};
use crate::cli::{ForgetArgs, StoreArgs};
use crate::lock::history::forget::{self, Cleared, Forgotten};
use crate::lock::{stop, take_briefly};
use crate::model::Key;
use crate::model::outcome::Kind;
use crate::net::within;
use crate::report::{Reporter, printable};
use crate::store::Detail;

pub fn forget(args: ForgetArgs, outer: StoreArgs, reporter: &mut Reporter) -> Result {
    let settings = settings(args.store.or(outer))?;
    let key = required_key(&args.target, &settings, reporter)?;
    let (limit, interrupt) = (settings.connect_timeout, ctrl_c("some records may have gone"));
    let said = with_store(&settings, vec![key.clone()], interrupt, async |store| {
        if !within(limit, take_briefly(store)).await? {
            let lock = within(limit, stop::look(store, &key, Detail::Holders)).await?;
            return Ok(Err(Kind::Busy.because(format!("busy: {lock}; nothing was forgotten"))));
        }
        Ok(Ok(if args.all {
            about_everything(&key, forget::everything(store, &key, limit).await?)
        } else {
            about_id(&key, forget::one_id(store, &key, args.once, limit).await?)
        }))
    })??;
    print(&(printable(&with_scope(said, &settings)) + "\n"))
}

fn about_id(key: &Key, forgotten: Option<Forgotten>) -> String {
    let Some(Forgotten { id, had_success, attempts }) = forgotten else {
        return format!("Nothing to forget: no run of {key} with an ID is recorded");
    };
    let (id, plural) = (id.0, if attempts == 1 { "" } else { "s" });
    let dropped = match (had_success, attempts) {
        (false, 0) => {
            return format!("Nothing to forget: \"{id}\" has no success and no attempts on {key}");
        }
        (true, 0) => "the success".to_owned(),
        (true, _) => format!("the success and {attempts} attempt{plural}"),
        (false, _) => format!("{attempts} attempt{plural}"),
    };
    format!("Forgot {dropped} of \"{id}\" on {key}")
}

fn about_everything(key: &Key, Cleared { kinds, hidden }: Cleared) -> String {
    let said = match &kinds[..] {
        [] => format!("Nothing to forget: {key} has no records"),
        _ => format!("Forgot these records of {key}: {}", kinds.join(", ")),
    };
    said + &hidden.map_or(String::new(), |why| format!("; could not look for more: {why}"))
}
