#!/bin/bash
# Copies the parts of this system's Open MPI 4 that one host needs, with the libraries that they and the kit's programs
# need. Prints the system's path of each program and library. Usage: copy-mpi.sh KIT
set -euo pipefail
kit=$1

# Open MPI's plugins for ranks on one host that talk through shared memory.
COMPONENTS=(
    allocator_{basic,bucket} bml_r2 btl_{self,vader} coll_{basic,libnbc,self,tuned} errmgr_default_{app,hnp}
    ess_{hnp,pmi} filem_raw grpcomm_direct iof_hnp odls_default oob_tcp osc_sm plm_isolated pmix_ext3x pml_ob1
    reachable_weighted regx_fwd rmaps_round_robin rml_oob routed_{direct,radix} rtc_hwloc schizo_{ompi,orte}
    shmem_mmap state_{app,hnp}
)
# Libraries that the vendor's libraries share with us, so that they must be the target's own.
SYSTEM_LIBRARIES='^(libc|libm|libdl|librt|libpthread|libutil|libgcc_s|libstdc\+\+|libz)\.so'

if [[ $(ompi_info --version 2>/dev/null) != "Open MPI v4."* ]]; then
    echo "error: the GPU kit needs Open MPI 4, as in Debian 12 and Ubuntu 22.04 and 24.04" >&2
    exit 2
fi

# copy SOURCE DESTINATION
copy() {
    install -D "$1" "$2"
    realpath "$1"
}

ompi_folder() { ompi_info --parsable --path "$1" | sed -n "1s/^path:$1://p"; }

copy "$(ompi_folder bindir)/orterun" "$kit/libexec/orterun"
plugins=$(ompi_folder pkglibdir)
for component in "${COMPONENTS[@]}"; do
    copy "$plugins/mca_$component.so" "$kit/lib/openmpi/mca_$component.so"
done
install -D -m 644 -t "$kit/share/openmpi" "$(ompi_folder pkgdatadir)"/help-*.txt

# Some builds of PMIx have all their components as plugins, and others nearly none.
pmix=$(ldd "$plugins/mca_pmix_ext3x.so" | awk '/libpmix\.so/ { print $3 }')
pmix_folder=$(dirname "$(realpath "$pmix")")
for plugin in "$pmix_folder"/pmix/*.so; do
    copy "$plugin" "$kit/lib/pmix/${plugin##*/}"
done
install -D -m 644 -t "$kit/share/pmix" "$pmix_folder"/../share/pmix/help-*.txt

needs=$(ldd "$kit"/bin/* "$kit"/libexec/* "$kit"/lib/*/*.so)
if grep 'not found' <<<"$needs" >&2; then exit 1; fi
awk '$2 == "=>" { print $1, $3 }' <<<"$needs" | sort -u | grep -Ev "$SYSTEM_LIBRARIES" | while read -r name path; do
    copy "$path" "$kit/lib/$name"
done
