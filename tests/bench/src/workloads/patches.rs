//! Many clients that each patch a field of one section, beside the same clients putting sections of their own.

use std::time::Instant;

use anyhow::ensure;
use bytes::Bytes;
use serde_json::{Map, Value};

use crate::{
    group::Group,
    options::Options,
    report::{Figure, Target},
    script::value,
    systems::{Client, Edit, System, Waypost},
    tasks::Tasks,
};

const SECTION: &str = "patched";

/// Has every client write for a while. Returns how many writes each made, and the writes of all in a second.
async fn write(group: &Group, options: &Options, patches: bool) -> anyhow::Result<(Vec<usize>, f64)> {
    let (count, duration) = (options.patchers, options.duration());
    group.servers.settle().await?;
    let started = Instant::now();
    let writer = |id| {
        let client = Waypost::client(group.address(id));
        async move {
            let mut client = client.await?;
            let field = format!("client-{id}");
            let mut writes = 0;
            while writes == 0 || started.elapsed() < duration {
                writes += 1;
                if patches {
                    let number = writes.to_string();
                    let edit = Edit {
                        field: &field,
                        value: number.as_bytes(),
                    };
                    client.edit(SECTION, edit, &Bytes::new()).await?;
                } else {
                    client.put(&field, &value(writes * count + id)).await?;
                }
            }
            Ok(writes)
        }
    };
    let counts = Tasks::start((0..count).map(writer)).results().await?;
    let rate = counts.iter().sum::<usize>() as f64 / started.elapsed().as_secs_f64();
    Ok((counts, rate))
}

pub(super) async fn run(group: &Group, options: &Options) -> anyhow::Result<Vec<Figure>> {
    let mut client = Waypost::client(group.address(0)).await?;
    client.put(SECTION, &"{}".into()).await?;
    let (_, puts) = write(group, options, false).await?;
    let (counts, patches) = write(group, options, true).await?;
    let fields: Map<String, Value> = serde_json::from_slice(&client.get(SECTION).await?)?;
    for (id, count) in counts.into_iter().enumerate() {
        ensure!(
            fields.get(&format!("client-{id}")) == Some(&count.into()),
            "a patch was lost"
        );
    }
    Ok(vec![
        Figure::new(
            format!("patches to one section, {} clients", options.patchers),
            "/s",
            patches,
        ),
        Figure::new("their puts to sections of their own", "/s", puts),
        Figure::new("the patches' rate over that of the puts", "", patches / puts).target(Target::Over(0.6)),
    ])
}
