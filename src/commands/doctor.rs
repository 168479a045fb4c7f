//! `lockrun doctor`

use super::finish::{Result, success};
use super::with_store::{ctrl_c, with_store};
use crate::model;
use crate::model::{Error, Key, duration};
use crate::net::within;
use crate::report::{page, printable};
use crate::settings::Settings;
use crate::store::{Concern, Line, Release, Renewal, Store, Take};
use crate::sys::clock::Moment;
use clap::builder::styling::AnsiColor;
use std::time::Duration;

pub fn doctor(settings: &Settings) -> Result {
    page::print(&settings_in_force(settings))?;
    let key = settings.key(&format!("lockrun-doctor-{}", crate::sys::random::uuid()))?;
    let concerns = with_store(
        settings,
        vec![key.clone()],
        ctrl_c("the trial lock was released"),
        async |store| {
            try_lock(store, &key, settings.connect_timeout).await?;
            within(settings.connect_timeout, store.concerns()).await
        },
    )?;
    let warning = page::paint(AnsiColor::Yellow.on_default(), "warning");
    for Concern { problem, remedy } in &concerns {
        page::print(&format!(
            "\n{warning}: {}\n remedy: {}\n",
            printable(problem),
            printable(remedy)
        ))?;
    }
    if concerns.is_empty() {
        page::print("\nNothing found that would weaken locks or records.\n")?;
    }
    Ok(success())
}

fn settings_in_force(settings: &Settings) -> String {
    let rows = [
        ("url", settings.address.to_string()),
        ("namespace", settings.namespace.clone().unwrap_or("none".into())),
        ("ttl", duration::exact(settings.ttl)),
        ("grace", duration::exact(settings.grace)),
        ("connect-timeout", duration::exact(settings.connect_timeout)),
        (
            "events",
            settings.events.as_ref().map_or("none".into(), |path| path.display().to_string()),
        ),
    ];
    let row = |(name, value): (&str, String)| {
        [name.to_owned(), value, settings.origin(name).unwrap_or("default").to_owned()]
    };
    page::table(["SETTING", "VALUE", "FROM"], rows.map(row)) + "\n"
}

async fn try_lock(store: &mut dyn Store, key: &Key, limit: Duration) -> model::Result<()> {
    let expect =
        |holds: bool, otherwise: &str| if holds { Ok(()) } else { Err(Error::refused(otherwise)) };
    timed("connect", limit, async { store.survey(Some(key)).await.map(drop) }).await?;
    let take = async {
        loop {
            match store.take(Line::StayOut).await? {
                Take::Restarting => tokio::time::sleep(Duration::from_millis(100)).await,
                take => {
                    return expect(
                        matches!(take, Take::Taken { .. }),
                        "a lock that nobody holds was busy",
                    );
                }
            }
        }
    };
    timed("lock", limit, take).await?;
    timed("renew", limit, async {
        expect(store.renew().await? == Renewal::Held, "the lock was gone when renewed")
    })
    .await?;
    timed("release", limit, async {
        expect(
            matches!(store.release().await?, Release::Released),
            "the lock was gone when released",
        )
    })
    .await
}

async fn timed(
    step: &str,
    limit: Duration,
    call: impl Future<Output = model::Result<()>>,
) -> model::Result<()> {
    let began = Moment::now();
    let result = within(limit, call).await;
    let (colour, verdict) =
        if result.is_ok() { (AnsiColor::Green, "ok    ") } else { (AnsiColor::Red, "failed") };
    let millis = began.elapsed().as_secs_f64() * 1e3;
    let _ = page::print(&format!(
        "{step:8} {} {millis:7.2} ms\n",
        page::paint(colour.on_default(), verdict)
    ));
    result
}
