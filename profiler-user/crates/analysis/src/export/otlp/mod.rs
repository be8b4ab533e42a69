//! OpenTelemetry's profiles, with the names of its semantic conventions.

mod dictionary;
mod proto;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};

use dictionary::Dictionary;
use indexmap::IndexMap;
use prost::Message;
use proto::{AnyValue, Value};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::profile::{Process, State, Word};
use crate::query::{Row, Selection, Split, Subset, Threads, Time, Unit};

pub const SPLIT: Split = Split { threads: Threads::Each, cpus: false, time: Time::Whole, mixed_units: true };

#[derive(Default)]
pub struct Options {
    /// These replace a resource's own attributes, and an empty value removes one.
    pub attributes: BTreeMap<String, String>,
    /// The rows were not split by thread, so their IDs mean nothing.
    pub has_no_ids: bool,
}

/// `registry:5000/shop:2@sha256:…` gives `registry:5000/shop` and `2`.
fn split_image(image: &str) -> (&str, &str) {
    let named = image.split('@').next().unwrap_or(image);
    named.rsplit_once(':').filter(|(name, tag)| !tag.contains('/') && *name != "sha256").unwrap_or((named, ""))
}

fn resource(process: &Process, options: &Options) -> proto::Resource {
    const TAGS: &str = "container.image.tags";
    let (labels, (image, tag)) = (&process.labels, split_image(&process.labels.image));
    let own = [
        ("service.name", labels.service.as_str()),
        ("host.name", &process.host),
        ("os.type", "linux"),
        ("process.command", &process.command),
        ("process.linux.cgroup", &process.cgroup),
        ("container.id", &labels.container_id),
        ("container.name", &labels.container),
        ("container.image.name", image),
        (TAGS, tag),
        ("k8s.container.name", if labels.pod.is_empty() { "" } else { &labels.container }),
        ("k8s.pod.name", &labels.pod),
        ("k8s.namespace.name", &labels.namespace),
    ];
    let given = options.attributes.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let all = BTreeMap::from_iter(own.into_iter().chain(given)).into_iter().filter(|(_, value)| !value.is_empty());
    let attribute = |(key, text): (&str, &str)| {
        let list = || AnyValue::of(Value::Array(proto::Array { values: vec![AnyValue::text(text)] }));
        proto::KeyValue { key: key.to_owned(), value: Some(if key == TAGS { list() } else { AnyValue::text(text) }) }
    };
    proto::Resource { attributes: all.map(attribute).collect() }
}

/// What a wait was on may be a private path or address, and would make a store's index grow without end.
fn sample_attributes(selection: &Selection, row: &Row, options: &Options) -> Vec<(String, AnyValue)> {
    let profile = &selection.profile;
    let (thread, cause) = (&profile[row.thread], &profile[row.cause]);
    let texts = [
        ("thread.name", thread.comm.as_str()),
        ("spent.wait.state", if row.state == State::Running { "" } else { row.state.word() }),
        ("spent.wait.reason", cause.reason.map_or("", Word::word)),
        ("spent.wait.syscall", &cause.syscall),
    ];
    let texts = texts.into_iter().filter(|(_, text)| !text.is_empty()).map(|(key, text)| (key, AnyValue::text(text)));
    let ids = [("process.pid", profile.process_of(row.thread).pid.0), ("thread.id", thread.tid().0)];
    let ids = ids.into_iter().filter(|_| !options.has_no_ids).map(|(key, id)| (key, Value::Integer(id.into())));
    let idle = matches!(row.state, State::Blocked | State::Parked)
        .then(|| ("spent.wait.idle", Value::Flag(cause.idle.is_some())));
    let own = texts.chain(ids.chain(idle).map(|(key, value)| (key, AnyValue::of(value))));
    // OpenTelemetry's own profiler names them so.
    let labels =
        thread.labels.iter().map(|it| (format!("process.context.label.{}", it.key), AnyValue::text(&it.value)));
    own.map(|(key, value)| (key.to_owned(), value)).chain(labels).collect()
}

/// The rows are all running, or none is.
fn profile(subset: &Subset, dictionary: &mut Dictionary, options: &Options) -> proto::Profile {
    let selection = subset.selection;
    let mut sums = IndexMap::<(i32, Vec<i32>), u64, FxBuildHasher>::default();
    let (mut stacks, mut attributes) = (FxHashMap::default(), FxHashMap::default());
    for row in subset.rows() {
        let stack = *stacks.entry(row.stack).or_insert_with(|| dictionary.stack(&selection.profile, row.stack));
        let attributes: &Vec<i32> = attributes.entry((row.thread, row.cause)).or_insert_with(|| {
            let all = sample_attributes(selection, row, options).into_iter();
            all.map(|(key, value)| dictionary.attribute(&key, value)).collect()
        });
        *sums.entry((stack, attributes.clone())).or_default() += row.amount.value;
    }
    let ((name, unit), period) = match &selection.unit {
        _ if subset.rows().iter().any(|row| row.state != State::Running) => (
            (if selection.is_of_goroutines() { "parked" } else { "off_cpu" }, "nanoseconds"),
            selection.facts.header.wait_interval_ns,
        ),
        Unit::Nanos => (("cpu", "nanoseconds"), subset.period()),
        Unit::Events(event) => ((event.as_str(), "count"), subset.period()),
    };
    let kind = Some(proto::ValueType { name: dictionary.string(name), unit: dictionary.string(unit) });
    let sample = |((stack, attributes), value)| proto::Sample { stack, attributes, values: vec![value as i64] };
    proto::Profile {
        samples: sums.into_iter().map(sample).collect(),
        time_unix_nano: (selection.origin + selection.span.start).0,
        duration_nano: selection.facts.duration(),
        sample_type: kind.clone(),
        period_type: kind,
        period: period as i64,
        id: Vec::new(),
    }
}

/// A profile that is sent again has the same ID, so that a store can drop the copy.
fn id_of(contents: impl Hash) -> Vec<u8> {
    let half = |salt: u8| {
        let mut hasher = DefaultHasher::new();
        (salt, &contents).hash(&mut hasher);
        hasher.finish().to_be_bytes()
    };
    [half(0), half(1)].concat()
}

/// One message, with a resource for each command in each place. The same rows always give the same bytes.
pub fn encode(subset: &Subset, options: &Options) -> Vec<u8> {
    let (selection, mut dictionary) = (subset.selection, Dictionary::default());
    let (mut resources, mut known) = (IndexMap::<proto::Resource, Vec<proto::Profile>>::new(), FxHashMap::default());
    let groups = subset.group_by(|row| {
        let process = selection.profile[row.thread].process;
        let add = || {
            let entry = resources.entry(resource(&selection.profile[process], options));
            let index = entry.index();
            entry.or_default();
            index
        };
        (*known.entry(process).or_insert_with(add), row.state != State::Running)
    });
    for ((index, _), rows) in groups {
        let (resource, profiles) = resources.get_index_mut(index).expect("it was added above");
        let profile = profile(&rows, &mut dictionary, options);
        // Two parts of a window can have the same numbers, for different stacks.
        let id = id_of((resource, &profile, rows.rows()[0].stack));
        profiles.push(proto::Profile { id, ..profile });
    }
    let scope = proto::Scope { name: "spent".to_owned(), version: env!("CARGO_PKG_VERSION").to_owned() };
    let resources = resources.into_iter().map(|(resource, profiles)| proto::ResourceProfiles {
        resource: Some(resource),
        scopes: vec![proto::ScopeProfiles { scope: Some(scope.clone()), profiles }],
    });
    proto::Request { resources: resources.collect(), dictionary: Some(dictionary.finish()) }.encode_to_vec()
}

pub fn write(selection: &Selection, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(&encode(&selection.all(), &Options::default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_images_tag_is_told_from_a_port_and_a_digest() {
        for (image, parts) in [
            ("shop:2", ("shop", "2")),
            ("example.com:5000/shop", ("example.com:5000/shop", "")),
            ("example.com:5000/shop:2@sha256:ab", ("example.com:5000/shop", "2")),
            ("sha256:ab", ("sha256:ab", "")),
        ] {
            assert_eq!(split_image(image), parts);
        }
    }
}
