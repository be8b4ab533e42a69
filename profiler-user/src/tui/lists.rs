//! What each tab lists, and the callers of a row.

use spent_analysis::profile::{FunctionId, Pid, State, Word};
use spent_analysis::query::overview::{self, HotFunction};
use spent_analysis::query::tree::{self, Shape};
use spent_analysis::query::waits::{Activity, WallRow, activities, wall_rows};
use spent_analysis::query::{self, Group, Key, Label, Selection, Subset, Unit};
use spent_analysis::view::report::tables;
use spent_analysis::view::report::{name_of, value_heading};
use spent_analysis::view::table::{Kind::*, Table};
use spent_analysis::view::text::{percent, time, value};

const MAX_ROWS: usize = 500;

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Functions,
    Waits,
    Processes,
    Goroutines,
}

/// What a row stands for, in terms that outlast the IDs of one selection.
#[derive(Clone, PartialEq)]
pub enum Item {
    Function { name: String, module: String },
    Wait { name: [String; 3], object: Option<String> },
    Process { pid: Pid, command: String },
}

#[derive(Default)]
pub struct Listing {
    pub table: Table,
    /// For each row of the table, its item and the function whose callers it shows.
    pub items: Vec<(Item, Option<FunctionId>)>,
}

pub fn list(selection: &Selection, tab: Tab) -> Listing {
    match tab {
        Tab::Functions => functions(selection),
        Tab::Waits | Tab::Goroutines => waits(selection),
        Tab::Processes => processes(selection),
    }
}

fn functions(selection: &Selection) -> Listing {
    let profile = &selection.profile;
    let mut rows = overview::hot_functions(selection);
    rows.truncate(MAX_ROWS);
    let item = |hot: &HotFunction| {
        let name = profile.label(hot.function).into_owned();
        let module = profile[profile[hot.function].module].path.clone();
        (Item::Function { name, module }, Some(hot.function))
    };
    Listing { table: tables::functions(selection, &rows), items: rows.iter().map(item).collect() }
}

fn wait_name(selection: &Selection, activity: &Activity) -> [String; 3] {
    [activity.state_name().to_owned(), activity.name(), name_of(&selection.profile, activity.from).into_owned()]
}

fn waits(selection: &Selection) -> Listing {
    let all = wall_rows(selection);
    let rows = Vec::from_iter(all.iter().filter(|row| row.activity.state != State::Running).take(MAX_ROWS));
    let table = tables::wall_time(selection, &rows);
    let item = |row: &WallRow| {
        let object = row.objects.first().filter(|_| row.objects.len() == 1).map(|&object| object.to_owned());
        (Item::Wait { name: wait_name(selection, &row.activity), object }, row.activity.from)
    };
    Listing { table, items: rows.into_iter().map(item).collect() }
}

fn processes(selection: &Selection) -> Listing {
    let (profile, running) = (&selection.profile, selection.total_in(State::Running).value);
    let groups = query::group(selection, &[Key::Process]);
    let mut rows = Vec::from_iter(groups.iter().filter_map(|group| match group.labels[0] {
        Label::Process { pid, command, .. } => Some((group, pid, command)),
        _ => None,
    }));
    rows.sort_by_key(|&(group, pid, _)| (std::cmp::Reverse(group.states), pid));
    rows.truncate(MAX_ROWS);
    let groups = || rows.iter().map(|row| row.0);
    let ran = |group: &Group| group.states[State::Running as usize];

    let mut table = Table::default();
    table.column("SHARE", Number, groups().map(|group| percent(ran(group), running)));
    if selection.unit == Unit::Nanos {
        table.column("OF A CORE", Number, groups().map(|group| percent(ran(group), selection.facts.duration())));
    }
    table.column(value_heading(selection), Number, groups().map(|group| value(ran(group), &selection.unit)));
    for state in [State::Runnable, State::Blocked].into_iter().filter(|_| selection.has_waits()) {
        table.column(&state.word().to_uppercase(), Number, groups().map(|group| time(group.states[state as usize])));
    }
    table
        .column("PID", Number, rows.iter().map(|row| row.1.to_string()))
        .column("COMMAND", Text, rows.iter().map(|row| row.2))
        .column("HOTTEST FUNCTION", Subject, groups().map(|group| name_of(profile, group.hottest)));
    let items = rows.iter().map(|&(_, pid, command)| (Item::Process { pid, command: command.to_owned() }, None));
    Listing { table, items: items.collect() }
}

/// The rows of the selection that are behind an item.
fn rows_of<'a>(selection: &'a Selection, item: &Item) -> Subset<'a> {
    let (profile, activity_of) = (&selection.profile, activities(selection));
    selection.subset(|row| match item {
        Item::Function { .. } => true,
        Item::Process { pid, command } => {
            let process = profile.process_of(row.thread);
            row.state == State::Running && (&process.pid, &process.command) == (pid, command)
        }
        Item::Wait { name, object } => {
            row.state != State::Running
                && object.as_ref().is_none_or(|object| profile[row.cause].object == *object)
                && wait_name(selection, &activity_of(row)) == *name
        }
    })
}

/// The callers of a row's function, or the whole call tree of a row that has none, in `rows` rows.
pub fn callers(
    selection: &Selection,
    (item, function): &(Item, Option<FunctionId>),
    rows: usize,
    width: usize,
) -> Table {
    let shape = function.map_or(Shape::Whole, |function| Shape::Callers(vec![function]));
    let nodes = tree::tree(&rows_of(selection, item), &shape, rows, 0.01);
    let whole = match item {
        Item::Process { .. } => selection.total_in(State::Running).value,
        Item::Wait { name, .. } if name[0] != "idle" => selection.busy(),
        _ => selection.total().value,
    };
    tables::tree(selection, (&shape, &nodes), whole, Some(width))
}
