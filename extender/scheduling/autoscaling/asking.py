"""Whether a pod that filter has left without a node may ask the autoscaler for one."""

from typing import TYPE_CHECKING

from extender.cache.view import View
from extender.engine.filtering import FilterResult
from extender.kube.pod import Pod

if TYPE_CHECKING:
    from extender.scheduling.extender import Extender


def may_get_a_node(extender: "Extender", pod: Pod) -> bool:
    """A gang is placed whole: one member's stand-in would ask for too little, and parking one would stall all."""
    return extender.policy.autoscaling is not None and not (pod.scheduling_group or extender.is_gang_member(pod))


def ask_for_node(extender: "Extender", pod: Pod, view: View, result: FilterResult) -> None:
    if not (extender.cluster.freshness.live and may_get_a_node(extender, pod)):
        return
    woken_for = extender.unschedulable.by_uid[pod.uid].nominations or ()
    if pod.nominated_node and pod.nominated_node not in woken_for:
        extender.scale_ups.forget(pod.uid)  # It has preempted.
    elif len(view) != 1 or view.names() != [pod.nominated_node]:  # That node is tried alone, and then the others.
        extender.scale_ups.refused(extender.policy, pod, view, result, extender.view_for(pod))
