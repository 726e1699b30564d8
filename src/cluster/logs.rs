//! Containers' logs, as harmless lines.

use std::collections::VecDeque;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::api::{Api, ApiRequest, ApiResponse, DEADLINE};
use super::error::within;
use super::lines::Lines;
use super::path::{ApiPath, escaped};
use super::{ApiError, Cluster, LogRequest};
use crate::model::Text;
use crate::model::credentials::REDACTED;
use crate::model::text::MAX_TEXT;

/// The most that one read of a log transfers.
const MAX_LOG: usize = 16 << 20;
/// A followed log may be quiet for as long as it likes.
const QUIET: Duration = Duration::from_secs(24 * 3600);

impl Cluster {
    pub async fn logs(&self, request: &LogRequest) -> Result<Vec<Text>, ApiError> {
        read(&self.api, request).await
    }

    pub fn follow_logs(&self, request: &LogRequest) -> BoxStream<'static, Result<Text, ApiError>> {
        let (api, call) = (self.api.clone(), call(request, "follow=true"));
        stream::once(async move { api.open(&call, DEADLINE).await.map(|answer| lines(answer, QUIET)) })
            .try_flatten()
            .boxed()
    }
}

pub async fn read(api: &Api, request: &LogRequest) -> Result<Vec<Text>, ApiError> {
    let answer = api.open(&call(request, &format!("limitBytes={MAX_LOG}")), DEADLINE).await?;
    within(DEADLINE, lines(answer, DEADLINE).try_collect()).await?
}

fn call(request: &LogRequest, option: &str) -> ApiRequest {
    let mut url = format!("{}/log?{option}&tailLines={}", ApiPath::pod(&request.pod), request.tail);
    if !request.container.is_empty() {
        url += &format!("&container={}", escaped(&request.container));
    }
    if request.previous {
        url += "&previous=true";
    }
    ApiRequest::get(url)
}

/// Redacts line by line, and also the lines of a private key, which show nothing of what they are.
#[derive(Default)]
pub struct Redactor {
    in_key: bool,
}

impl Redactor {
    pub fn line(&mut self, line: &str) -> Text {
        if line.contains("PRIVATE KEY-----") {
            self.in_key = !line.contains("-----END");
        } else if self.in_key {
            self.in_key = line
                .split_whitespace()
                .last()
                .is_some_and(|word| word.chars().all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c)));
            if self.in_key {
                return REDACTED.into();
            }
        }
        Text::redacted(line)
    }
}

fn lines(answer: ApiResponse, patience: Duration) -> BoxStream<'static, Result<Text, ApiError>> {
    let start = (Some(answer), Lines::cut_at(2 * MAX_TEXT), Redactor::default(), VecDeque::new());
    stream::try_unfold(start, move |(mut answer, mut lines, mut redactor, mut ready)| async move {
        while ready.is_empty()
            && let Some(open) = &mut answer
        {
            if let Some(chunk) = open.chunk(patience).await? {
                lines.push(&chunk, |line| ready.push_back(redactor.line(line)));
            } else {
                ready.extend(lines.rest().map(|line| redactor.line(&line)));
                answer = None;
            }
        }
        Ok(ready.pop_front().map(|line| (line, (answer, lines, redactor, ready))))
    })
    .boxed()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn a_private_key_goes_line_by_line_and_what_follows_stays(
            prefix in "(12:00:00 app: )?",
            kind in "(RSA |EC |OPENSSH )?",
            key in prop::collection::vec("[A-Za-z0-9+/]{8,64}={0,2}", 1..5),
            after in "[a-c]{1,8}",
        ) {
            let mut redactor = Redactor::default();
            redactor.line(&format!("{prefix}-----BEGIN {kind}PRIVATE KEY-----"));
            for line in key {
                prop_assert_eq!(redactor.line(&format!("{prefix}{line}")), REDACTED);
            }
            redactor.line(&format!("{prefix}-----END {kind}PRIVATE KEY-----"));
            prop_assert_eq!(redactor.line(&after), after.as_str());
        }
    }
}
