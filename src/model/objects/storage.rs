//! Volumes, claims and attachments.

use super::{Meta, NodeSelector, Present};
use crate::model::Text;

api_structs! {
    Claim {
        metadata: Meta,
        spec: ClaimSpec,
    }

    ClaimSpec {
        volume_name: Text,
    }

    PersistentVolume {
        metadata: Meta,
        spec: PersistentVolumeSpec,
    }

    PersistentVolumeSpec {
        node_affinity: Option<VolumeAffinity>,
        csi: Option<CsiSource>,
        aws_elastic_block_store: Option<Present>,
        azure_disk: Option<Present>,
        azure_file: Option<Present>,
        cephfs: Option<Present>,
        cinder: Option<Present>,
        gce_persistent_disk: Option<Present>,
        glusterfs: Option<Present>,
        portworx_volume: Option<Present>,
        rbd: Option<Present>,
        vsphere_volume: Option<Present>,
    }

    VolumeAffinity {
        required: Option<NodeSelector>,
    }

    CsiSource {
        driver: Text,
    }

    Attachment {
        metadata: Meta,
        spec: AttachmentSpec,
        status: AttachmentStatus,
    }

    AttachmentSpec {
        node_name: Text,
        source: AttachmentSource,
    }

    AttachmentSource {
        persistent_volume_name: Text,
    }

    AttachmentStatus {
        attached: bool,
    }
}
