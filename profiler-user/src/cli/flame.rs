use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use spent_analysis::profile::{Frame, Frames};
use spent_analysis::query::{self, Select, States};
use spent_analysis::view::flame::{self, Data, Timeline, svg};

use super::annotate::sources::{SourceFlags, Sources};
use super::input::{self, Input};
use super::print;
use super::select::SelectArgs;

/// Draw a flame graph: an interactive HTML page, or an SVG
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Where to write; a name that ends in .svg gives an SVG, and - is standard output
    #[arg(short, long, value_name = "OUT", default_value = "flame.html")]
    output: PathBuf,
    /// Put the text of the sampled source lines in the page
    #[arg(long)]
    source: bool,
    #[command(flatten)]
    source_flags: SourceFlags,
    #[command(flatten)]
    select: SelectArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let is = |format| args.output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(format));
    if ["png", "jpg", "jpeg", "pdf"].into_iter().any(is) {
        return Err(super::wrong_call(anyhow!("flame draws a page or an SVG; end the name in .html or .svg")));
    }
    let is_svg = is("svg");
    let (recordings, select) =
        (args.input.open()?, Select { has_sections: !is_svg, ..args.select.select(States::All, true) });
    let selection = input::load(&recordings, &select, if is_svg { svg::SPLIT } else { flame::SPLIT })?;
    ensure!(!selection.rows.is_empty(), "there is nothing to draw");
    input::warn_of_losses(&selection);
    if is_svg {
        print::to_file(&args.output, |out| Ok(svg::write(&selection, out)?))?;
    } else {
        let timeline = Timeline::read(&recordings, &selection)?;
        // The page has a switch for the frames.
        let lacks_frames = timeline.is_none() && selection.profile.has_runtime_frames && select.frames != Frames::All;
        let all_frames = Select { frames: Frames::All, has_sections: false, ..select };
        let whole = lacks_frames.then(|| query::run(&recordings, &all_frames, flame::SPLIT)).transpose()?;
        let drawn = timeline.as_ref().map(|timeline| &timeline.events).or(whole.as_ref()).unwrap_or(&selection);
        let mut sources = Sources::new(drawn, &args.source_flags)?;
        let mut text = |frame: &Frame| {
            let path = drawn.profile.file(frame).filter(|_| args.source)?;
            Some(sources.load(path, frame.module).as_ref().ok()?.line(frame.line)?.to_owned())
        };
        let mut data = Data::of(&selection, drawn, timeline.as_ref(), &mut text);
        let changes = spent_analysis::view::annotate::changes(&sources.files);
        changes.iter().for_each(|change| print::warn(change));
        data.notes.extend(changes);
        let mut withheld = sources.withheld();
        if let Some((path, why)) = withheld.next() {
            let others = match withheld.count() {
                0 => String::new(),
                count => format!(" (nor of {count} more)"),
            };
            print::warn(&format!("the page has no text of {path}{others}: {why}"));
        }
        print::to_file(&args.output, |out| Ok(flame::write_page(&data, out)?))?;
    }
    if args.output != Path::new("-") {
        print::warn(&format!("wrote {}; open it in a browser", args.output.display()));
    }
    Ok(ExitCode::SUCCESS)
}
