//! Jobs of many ranks. Real launchers run in a network namespace of their own, since they listen on every address.

mod budgets;
mod collectives;
mod entry;
mod kills;
mod mpi;
mod slurm;

use serde_json::Value;

use crate::sdk::{FLAGS, with_sdk};
use crate::support::{Ran, Report, Scratch, source};

/// One implementation of MPI.
#[derive(Clone, Copy)]
pub struct Mpi {
    pub compiler: &'static str,
    /// Its launcher, for ranks on this host.
    pub local: &'static str,
    /// The same for two ranks on each of `node1` and `node2`, which `$REMOTE` reaches.
    two_hosts: &'static str,
}

pub const OPEN_MPI: Mpi = Mpi {
    compiler: "mpicc.openmpi",
    local: "mpirun.openmpi --host localhost:4 --mca btl self,vader --mca btl_vader_single_copy_mechanism none",
    two_hosts: "mpirun.openmpi --host node1:2,node2:2 --mca plm_rsh_agent $REMOTE --mca btl self,tcp \
                --mca btl_tcp_if_include lo --mca rtc ^hwloc",
};
pub const MPICH: Mpi = Mpi {
    compiler: "mpicc.mpich",
    local: "env UCX_TLS=self,sm mpirun.mpich -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1",
    two_hosts: "env UCX_TLS=self,sm,tcp mpirun.mpich -launcher ssh -launcher-exec $REMOTE -hosts node1:2,node2:2 \
                -localhost 127.0.0.1",
};

const SETTINGS: &str = "ip link set lo up
    export HWLOC_COMPONENTS=-gl,-opencl OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_pml=ob1
    export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
    export OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_mpi_yield_when_idle=1";

impl Mpi {
    /// A folder in which `./program` has been built from a file of `tests/programs`.
    pub fn build(self, program: &str) -> Scratch {
        let scratch = with_sdk();
        let path = source("programs").join(program);
        scratch.sh(&format!("{} -O2 -g {} {FLAGS} -o program", self.compiler, path.display())).succeeded();
        scratch
    }
}

/// Writes `script` to the folder, and returns a command that runs it where only loopback exists.
fn on_loopback(scratch: &Scratch, script: &str) -> String {
    let remote = source("programs/remote.sh");
    std::fs::write(scratch.path("job"), format!("{SETTINGS}\nREMOTE={}\n{script}", remote.display()))
        .unwrap();
    "unshare -rn bash job".into()
}

pub fn launch(scratch: &Scratch, script: &str) -> Ran {
    scratch.sh(&on_loopback(scratch, script))
}

fn summaries(ran: &Ran) -> usize {
    ran.stderr.matches("See more: ").count()
}

/// The `field` of each process that has a rank, by rank.
fn by_rank(report: &Report, field: &str) -> Vec<Value> {
    let mut ranks: Vec<_> = report.processes().iter().filter(|process| !process["rank"].is_null()).collect();
    ranks.sort_by_key(|process| process["rank"].as_u64());
    ranks.into_iter().map(|process| process[field].clone()).collect()
}
