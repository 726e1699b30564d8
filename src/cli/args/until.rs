//! The end of a change window, as people type it.

use jiff::civil::{DateTime, Time};
use jiff::{SignedDuration, Timestamp, Zoned};

use crate::model::time::parse_duration;

/// A time of day that passed less than this ago is a window that has closed, and not tomorrow's.
const JUST_PAST: SignedDuration = SignedDuration::from_hours(6);

pub fn parse(text: &str) -> Result<Timestamp, &'static str> {
    deadline(&Zoned::now(), text.trim())
}

fn deadline(now: &Zoned, text: &str) -> Result<Timestamp, &'static str> {
    match after(now, text) {
        None => Err("write it as 05:00, as 2027-01-09T05:00Z, or as a duration such as 4h"),
        Some(end) if end < now.timestamp() => {
            Err("that time has passed. Give a later one, with its date if it is tomorrow's")
        }
        Some(end) => Ok(end),
    }
}

fn after(now: &Zoned, text: &str) -> Option<Timestamp> {
    if !text.contains(':') {
        return now.timestamp().checked_add(parse_duration(text).ok()?).ok();
    }
    if let Ok(instant) = text.parse() {
        return Some(instant);
    }
    let local = |time: DateTime| time.to_zoned(now.time_zone().clone()).ok().map(|zoned| zoned.timestamp());
    if let Ok(time) = text.parse() {
        return local(time);
    }
    // jiff would read `05:00+02:00` as 05:00 here, and drop the offset.
    let clock: Time = ["%H:%M", "%H:%M:%S"].iter().find_map(|format| Time::strptime(format, text).ok())?;
    let days = [now.date().yesterday().ok()?, now.date(), now.date().tomorrow().ok()?];
    let earliest = now.timestamp().checked_sub(JUST_PAST).ok()?;
    days.into_iter().filter_map(|day| local(day.to_datetime(clock))).find(|time| *time > earliest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn night() -> Zoned {
        "2027-01-08T22:30:00+02:00[+02:00]".parse().unwrap()
    }

    #[test]
    fn a_time_of_day_is_the_next_one_on_the_local_clock() {
        for (typed, meant) in [
            ("05:00", "2027-01-09T03:00:00Z"),
            ("5:00", "2027-01-09T03:00:00Z"),
            ("23:15:30", "2027-01-08T21:15:30Z"),
            ("2027-01-09 05:00", "2027-01-09T03:00:00Z"),
            ("2027-01-09T05:00Z", "2027-01-09T05:00:00Z"),
            ("1h30m", "2027-01-08T22:00:00Z"),
        ] {
            assert_eq!(after(&night(), typed), meant.parse().ok(), "{typed}");
        }
        for typed in ["5", "25:00", "05:00+01:00", "2027-01-09", "dawn", ""] {
            assert_eq!(after(&night(), typed), None, "{typed}");
        }
    }

    #[test]
    fn a_time_that_has_just_passed_is_refused() {
        let after_midnight = "2027-01-09T00:01:00+02:00[+02:00]".parse().unwrap();
        for (now, typed) in
            [(night(), "22:29"), (night(), "16:31"), (night(), "2027-01-08 05:00"), (after_midnight, "23:59")]
        {
            assert!(deadline(&now, typed).unwrap_err().contains("has passed"), "{typed}");
        }
        assert_eq!(deadline(&night(), "16:30").ok(), "2027-01-09T14:30Z".parse().ok());
    }

    proptest! {
        #[test]
        fn every_way_of_naming_a_moment_in_the_next_18_hours_names_it(minutes in 1..=18 * 60i64, offset in -11..12i8) {
            let meant = night().checked_add(jiff::SignedDuration::from_mins(minutes)).unwrap();
            let elsewhere = meant.with_time_zone(jiff::tz::TimeZone::fixed(jiff::tz::offset(offset)));
            for typed in [
                format!("{minutes}m"),
                meant.strftime("%-H:%M").to_string(),
                meant.strftime("%F %H:%M").to_string(),
                elsewhere.strftime("%FT%H:%M%:z").to_string(),
            ] {
                prop_assert_eq!(after(&night(), &typed), Some(meant.timestamp()), "{}", typed);
            }
        }
    }
}
