//! Kubelets' requests for certificates.

use super::{ConditionsOnly, Meta};
use crate::model::{List, Text};

api_structs! {
    CertificateSigningRequest {
        metadata: Meta,
        spec: CertificateSigningRequestSpec,
        status: ConditionsOnly,
    }

    CertificateSigningRequestSpec {
        signer_name: Text,
        username: Text,
        usages: List<Text>,
    }
}
