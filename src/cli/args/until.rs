//! The end of a change window, as people type it.

use jiff::civil::{DateTime, Time};
use jiff::{Timestamp, Zoned};

use crate::model::time::parse_duration;

pub fn parse(text: &str) -> Result<Timestamp, &'static str> {
    after(&Zoned::now(), text.trim()).ok_or("write it as 05:00, as 2027-01-09T05:00Z, or as a duration such as 4h")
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
    let day = if clock > now.time() { now.date() } else { now.date().tomorrow().ok()? };
    local(day.to_datetime(clock))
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

    proptest! {
        #[test]
        fn every_way_of_naming_a_moment_in_the_next_day_names_it(minutes in 1..=24 * 60i64, offset in -11..12i8) {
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
