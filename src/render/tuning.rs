//! A search for settings: its tables, its picture of before and after, and the files that the library reads.

use anyhow::Result;
use itertools::Itertools;

use super::bars::{Bar, Bars};
use super::figure::{Caption, Picture};
use super::table::{NoFigure, Table, number};
use crate::record::tuning::{Kept, LARGEST_SMALL_MESSAGE, Messages, Stage, Tuning, in_words};
use crate::record::{Record, Status};
use crate::stats::median;
use crate::text::{shell_word, visible};
use crate::units::{Bytes, figure, named_ranks};
use crate::work::Variables;

/// The file that holds a setting. One for small or large messages exists only where it differs from that for all.
fn file_name(tuning: &Tuning, kept: &Kept) -> String {
    let is_as_for_all = tuning.kept_for(Messages::All).is_some_and(|all| all.variables == kept.variables);
    if is_as_for_all { "tuned.env".to_owned() } else { format!("tuned-{}.env", kept.messages) }
}

/// What was kept, and then every setting that was tried.
pub fn tables(tuning: &Tuning) -> [Table; 2] {
    let title = format!("The best settings for {}, and their speed over the default", named_ranks(&tuning.ranks));
    let mut best = Table::new("tuned", title, &["for messages", "small", "large", "file", "setting"]);
    for kept in &tuning.kept {
        let [small, large] = [kept.small_speedup, kept.large_speedup].map(|speedup| format!("{speedup:.2}×"));
        best.rows.push(vec![
            kept.messages.to_string(),
            small,
            large,
            file_name(tuning, kept),
            in_words(&kept.variables.clone().into_iter().chain(tuning.fixed.clone()).collect()),
        ]);
    }
    let header = ["stage", "small, us", "large, us", "result", "setting"];
    let mut tried = Table::new("trials", "The settings that were tried, with the mean time of an all-reduce", &header);
    for (stage, variables) in
        tuning.trials.iter().map(|trial| (trial.stage, &trial.variables)).unique_by(|(stage, own)| (*stage as u8, *own))
    {
        let own = tuning.trials.iter().filter(|trial| (trial.stage, &trial.variables) == (stage, variables));
        let status = own.clone().map(|trial| trial.status).max().unwrap_or(Status::Ok);
        let times = own.filter(|_| status == Status::Ok).map(|trial| tuning.mean_times(&trial.times_us)).collect_vec();
        let [small, large] = [0, 1].map(|size| number(median(times.iter().map(|times| times[size]))));
        let result = if status == Status::Timeout { "hung".to_owned() } else { status.to_string() };
        tried.rows.push(vec![stage.to_string(), small, large, result, in_words(variables)]);
    }
    [best, tried]
}

/// The median time of each size when a setting was timed afresh.
fn confirmed_time(tuning: &Tuning, variables: &Variables, size: usize) -> Option<f64> {
    let own = tuning.trials.iter().filter(|trial| trial.stage == Stage::Confirmation && trial.variables == *variables);
    median(own.filter_map(|trial| trial.times_us.get(size).copied()))
}

pub fn picture(record: &Record, tuning: &Tuning) -> Result<Option<Picture>> {
    let gains =
        tuning.kept.iter().filter(|kept| !kept.variables.is_empty()).unique_by(|kept| &kept.variables).collect_vec();
    if gains.is_empty() {
        return Ok(None);
    }
    let mut rows = Vec::new();
    for (index, size) in tuning.sizes.iter().enumerate().sorted_by_key(|(_, size)| **size) {
        let Some(before) = confirmed_time(tuning, &Variables::new(), index) else { continue };
        let after = gains.iter().map(|kept| confirmed_time(tuning, &kept.variables, index));
        let bar = |time: Option<f64>| {
            Some(Bar { value: time.map(|time| before / time).ok_or(NoFigure::NotAvailable), expected: None })
        };
        rows.push((
            format!("{size}, {} us before", figure(before)),
            [Some(before)].into_iter().chain(after).map(bar).collect(),
        ));
    }
    let series = ["default".to_owned()].into_iter().chain(gains.iter().map(|kept| file_name(tuning, kept))).collect();
    let method = format!("{} · timed afresh, in turns · longer is faster", named_ranks(&tuning.ranks));
    let mut caption = Caption::of(record, "All-reduce speed before and after tuning", method);
    caption
        .lines
        .extend(gains.iter().map(|kept| format!("{}: {}", file_name(tuning, kept), in_words(&kept.variables))));
    Picture::new("tune", &caption, &Bars { unit: "×", series, rows }).map(Some)
}

/// Each by its name in the run folder.
pub fn files(record: &Record, tuning: &Tuning) -> Vec<(String, Vec<u8>)> {
    let of_variables = tuning.kept.iter().unique_by(|kept| file_name(tuning, kept));
    let of_variables = of_variables.map(|kept| (file_name(tuning, kept), variables_file(record, tuning, kept)));
    let tuner = tuner_csv(record, tuning).map(|rows| ("tuner.csv".to_owned(), rows));
    of_variables.chain(tuner).map(|(name, text)| (name, text.into_bytes())).collect()
}

/// `NAME=VALUE` lines without quotes or `export`, which is all that the library reads.
fn variables_file(record: &Record, tuning: &Tuning, kept: &Kept) -> String {
    let version = |name: &str| Some(format!("{} {}", name.to_uppercase(), record.versions.get(name)?));
    let library =
        if record.on_cpus() { record.versions.get("mpi").cloned() } else { version("rccl").or(version("nccl")) };
    let mut remarks = vec![
        format!("By collbench {} on {}, {}{}", record.collbench, record.machine_name(), record.started, record.mark()),
        format!(
            "For {}, on {}. Tune again after any update.",
            library.as_deref().unwrap_or("a simulated library"),
            named_ranks(&tuning.ranks)
        ),
    ];
    remarks.push(match kept.variables.is_empty() {
        true => format!("For {} messages, no setting beat the default.", kept.messages),
        false => format!(
            "Over the default, the speed is {:.2} times for small messages and {:.2} times for large ones.",
            kept.small_speedup, kept.large_speedup
        ),
    });
    if kept.variables.get("NCCL_ALGO").is_some_and(|algorithm| algorithm == "Tree") {
        remarks.push("Only all-reduce has a Tree. Test any job that also uses other collectives.".to_owned());
    }
    remarks.extend(kept.unconfirmed.iter().map(|name| format!("The library's log did not confirm {name}.")));
    let mut text: String = remarks.iter().map(|remark| format!("# {}\n", visible(remark))).collect();
    for (name, value) in kept.variables.iter().chain(&tuning.fixed) {
        let is_plain = format!("{name}{value}").chars().all(|c| c.is_ascii_alphanumeric() || "_,.:^+-".contains(c));
        text += &if is_plain {
            format!("{name}={value}\n")
        } else {
            format!(
                "# Set this yourself, since it needs quotes: {}\n",
                visible(&format!("{name}={}", shell_word(value)))
            )
        };
    }
    text
}

/// The algorithm, protocol and channels that the log showed at each size, where small and large messages want
/// different ones. A size without a row would get one channel, so the rows cover every size.
fn tuner_csv(record: &Record, tuning: &Tuning) -> Option<String> {
    let [small, large] = [tuning.kept_for(Messages::Small)?, tuning.kept_for(Messages::Large)?];
    let choice_at = |size: Bytes| {
        let communicator = if size <= LARGEST_SMALL_MESSAGE { small } else { large }.communicator.as_ref()?;
        let choice = communicator.choice_at(size)?;
        Some(format!("{},{},{}", choice.algorithm, choice.protocol, communicator.channels?).to_lowercase())
    };
    let choices =
        tuning.sizes.iter().sorted().map(|size| Some((*size, choice_at(*size)?))).collect::<Option<Vec<_>>>()?;
    let starts = choices.into_iter().dedup_by(|a, b| a.1 == b.1).collect_vec();
    if small.variables == large.variables || starts.len() < 2 {
        return None;
    }
    let hosts = tuning.ranks.iter().filter_map(|rank| Some(&record.devices.get(*rank)?.id.host)).unique().count();
    // A row begins just above the size before it that was measured, or where the large messages begin.
    let first_byte = |size: Bytes| match tuning.sizes.iter().filter(|other| **other < size).max() {
        Some(before) if *before <= LARGEST_SMALL_MESSAGE && size > LARGEST_SMALL_MESSAGE => LARGEST_SMALL_MESSAGE.0 + 1,
        Some(before) => before.0 + 1,
        None => 0,
    };
    let ends = starts.iter().skip(1).map(|(size, _)| first_byte(*size) - 1).chain([u64::MAX]);
    let row = |((size, choice), last): (&(Bytes, String), u64)| {
        format!("allreduce,{},{last},{choice},{hosts},{}\n", first_byte(*size), tuning.ranks.len())
    };
    Some(starts.iter().zip(ends).map(row).collect())
}
