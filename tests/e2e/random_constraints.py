"""A seeded random cluster for the filters that read other pods, volumes and devices."""

from tests import scheduler_objects as make
from tests.builders import namespace, node, pod, priority_class
from tests.e2e.random_cluster import Dice
from tests.scheduler_objects import DISK_DRIVER, GPU_DRIVER, HOST, REQUIRED, ZONE

REGION, OLD_ZONE, RACK = "topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/zone", "rack"
NODE_LABELS = {ZONE: (0.85, "abc"), REGION: (0.6, "rs"), OLD_ZONE: (0.2, "abc"), RACK: (0.8, "12345")}
POD_LABELS = {"app": ["web", "db", "cache", "queue"], "version": ["1", "2"]}
NAMESPACES = {"default": {}, "shop": {"team": "a"}, "lab": {"team": "b"}}
OTHER_DRIVER, NIC_DRIVER = "local.example.com", "nic.example.com"
CLASSES = ["any", "any", "zonal", "tracked", "tracked", "static", "static", "static"]
SIZES = ["1Gi", "2Gi", "2147483649", "5G", "10Gi"]
GPU = f"device.attributes['{GPU_DRIVER}']"
DEVICE_SELECTORS = [
    f"has({GPU}.model) && {GPU}.model == 'large'",
    f"{GPU}.?numa.orValue(-1) > 0",
    f"cel.bind(gpu, {GPU}, 'model' in gpu && gpu.model.startsWith('s'))",
    f"has({GPU}.firmware) && {GPU}.firmware.isGreaterThan(semver('1.9.0'))",
    f"device.driver != '{GPU_DRIVER}' || device.capacity['{GPU_DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0",
    "'example.com' in device.attributes",
    "has(device.attributes['example.com'].root)",
]


class RandomConstraints(Dice):
    """`objects` must be created in their order. No pod may preempt, so the scheduler changes nothing."""

    def __init__(self, seed, version, *, nodes=14, running=40, pending=150):
        super().__init__(seed, version)
        self.names = [f"node-{i}" for i in range(nodes)]
        self.objects = [namespace(name, labels=labels) for name, labels in NAMESPACES.items()]
        self.objects += [priority_class(f"p{i}", i, preemptionPolicy="Never") for i in (1, 2, 3)]
        self.objects += map(self._node, self.names)
        self._bound = []  # The names of claims that running pods may share with pending ones.
        self._add_storage()
        aspects = [self._pod_affinity, self._spread, self._volumes]
        if self._recent:
            self._add_devices()
            aspects.append(self._resource_claims)
        for i in range(running):
            self.objects.append(self._running_pod(f"running-{i}"))
        for i in range(pending):
            spec = {}
            for aspect in self._random.sample(aspects, self._pick(1, 1, 1, 1, 2)):
                for key, value in aspect(f"pending-{i}").items():
                    spec[key] = spec.get(key, {}) | value if key == "affinity" else value
            self.objects.append(self._pod(f"pending-{i}", cpu=self._pick(0, 0, 0, 2), **spec))
        # The scheduler never clears the nomination of a pod that may not preempt.
        for i in range(4):
            made = self._running_pod(f"nominated-{i}", node=None, cpu=self._pick(1, 3, 5), terminating=False)
            made["status"]["nominatedNodeName"] = self._pick(*self.names)
            self.objects.append(made)

    def _add(self, *objects):
        self.objects += objects
        return objects[0]["metadata"]["name"]

    def _node(self, name):
        labels = {key: self._pick(*values) for key, (share, values) in NODE_LABELS.items() if self._chance(share)}
        return node(name, labels=labels, taints=["dedicated:NoSchedule"] * self._chance(0.2))

    def _pod(self, name, **spec):
        has_claims = "volumes" in spec or "resourceClaims" in spec
        usual = {
            "namespace": "default" if has_claims else self._pick("default", *NAMESPACES),
            "labels": {key: self._pick(*values) for key, values in POD_LABELS.items() if self._chance(0.85)},
            "tolerations": ["dedicated"] * self._chance(0.7),
            "priorityClassName": self._pick("p1", "p2", "p2", "p3"),
        }
        return pod(name, **usual | spec)

    def _running_pod(self, name, **given):
        spec = {"node": self._pick(*self.names, "a-node-that-is-gone"), "terminating": self._chance(0.1)}
        if self._chance(0.4 if given else 0.1):
            spec |= make.apart(self._pod_term(keys=[HOST, HOST, RACK, ZONE]))
        if self._chance(0.6):
            spec |= make.mounting(*{self._bound_claim() for _ in range(self._pick(1, 1, 2))})
            self._bound += [each["persistentVolumeClaim"]["claimName"] for each in spec["volumes"]]
        if self._chance(0.25):
            spec.setdefault("volumes", []).append(self._disk())
        return self._pod(name, **spec | given)

    # Other pods

    def _label_selector(self):
        key, operator = self._pick(*POD_LABELS), self._pick("In", "NotIn", "Exists", "DoesNotExist")
        values = [self._pick(*POD_LABELS[key])] if operator.endswith("In") else []
        by_app = {"matchLabels": {"app": self._pick(*POD_LABELS["app"], "new")}}
        expression = {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}
        return self._pick(*[by_app] * 8, by_app | expression, expression, {}, None)

    def _pod_term(self, keys=(HOST, ZONE, ZONE, RACK, REGION, "absent")):
        term = {"labelSelector": self._label_selector(), "topologyKey": self._pick(*keys)}
        if self._chance(0.25):
            term["namespaces"] = self._random.sample(sorted(NAMESPACES), self._pick(1, 2))
        if self._chance(0.25):
            term["namespaceSelector"] = self._pick({}, {"matchLabels": {"team": self._pick("a", "b")}})
        if self._recent:
            term |= self._label_keys(term, self._pick("matchLabelKeys", "mismatchLabelKeys"))
        return term

    def _label_keys(self, term, field):
        plain = term["labelSelector"] is not None and "matchExpressions" not in term["labelSelector"]
        return {field: ["version"]} if plain and self._chance(0.25) else {}

    def _pod_affinity(self, name):
        kinds = self._pick(["podAffinity"], ["podAntiAffinity"], ["podAffinity", "podAntiAffinity"])
        spec = {"affinity": {kind: {REQUIRED: self._some(self._pod_term, 1, self._pick(1, 2))} for kind in kinds}}
        if self._chance(0.15):  # Perhaps the first of its kind.
            spec = make.near(make.term({"app": "new"}, self._pick(ZONE, RACK))) | {"labels": {"app": "new"}}
        return spec

    def _spread(self, name):
        constraints = []
        for key in self._random.sample([HOST, ZONE, RACK, REGION], self._pick(1, 1, 2)):
            when = self._pick(*["DoNotSchedule"] * 6, "ScheduleAnyway")
            each = {"labelSelector": self._label_selector(), "topologyKey": key, "whenUnsatisfiable": when}
            each |= {"maxSkew": self._pick(1, 1, 1, 2), **self._label_keys(each, "matchLabelKeys")}
            if when == "DoNotSchedule" and self._chance(0.25):
                each["minDomains"] = self._pick(2, 3, 4, 20)
            for policy in "nodeAffinityPolicy", "nodeTaintsPolicy":
                each |= {policy: self._pick("Honor", "Ignore")} if self._chance(0.5) else {}
            constraints.append(each)
        racks = make.nodes_with(RACK, *self._random.sample("12345", 3))
        affinity = {"affinity": {"nodeAffinity": {REQUIRED: racks}}} if self._chance(0.35) else {}
        return {"topologySpreadConstraints": constraints, **affinity}

    # Volumes

    def _add_storage(self):
        zones = [{"matchLabelExpressions": [{"key": ZONE, "values": self._random.sample("abc", 2)}]}]
        self._add(
            make.storage_class("any"),
            make.storage_class("zonal", allowedTopologies=zones),
            make.storage_class("tracked", OTHER_DRIVER),
            make.storage_class("static", "kubernetes.io/no-provisioner"),
            make.storage_class("immediate", mode="Immediate"),
            make.csi_driver(OTHER_DRIVER, storageCapacity=True),
            make.csi_driver(DISK_DRIVER),
        )
        for i, name in enumerate(self.names):
            if self._chance(0.85):
                self._add(
                    make.csi_node(name, {each: self._pick(None, 1, 2, 3, 4) for each in (DISK_DRIVER, OTHER_DRIVER)})
                )
            where = self._pick(*[{"matchLabels": {HOST: name}}] * 5, {"matchLabels": {RACK: "1"}}, None)
            sizes = {key: self._pick(*SIZES) for key in ("capacity", "maximumVolumeSize") if self._chance(0.6)}
            self._add(make.storage_capacity(f"capacity-{i}", "tracked", nodeTopology=where, **sizes))
        for i in range(2 * len(self.names)):
            on = make.nodes_with(HOST, self._pick(*self.names)) if self._chance(0.9) else make.nodes_with(RACK, "2")
            self._add(self._free_volume(f"free-{i}", self._pick(*["static"] * 5, "zonal", "tracked"), on=on))
        for _ in range(6):
            attachment = make.attachment(name := self._bound_claim(), self._pick(*self.names))
            if self._recent:  # kube-scheduler 1.29 does not count them towards a node's limit.
                self._add(attachment)
            self._bound.append(name)

    def _free_volume(self, name, storage_class, **fields):
        fields |= {"labels": {"fast": self._pick("yes", "no")}, "phase": self._pick(*["Available"] * 9, "Released")}
        fields |= {"volumeMode": "Block"} if self._chance(0.1) else {}
        fields |= {"accessModes": ["ReadWriteOnce", "ReadWriteMany"]} if self._chance(0.3) else {}
        return make.volume(name, storage_class, self._pick(*SIZES), **fields)

    def _bound_claim(self):
        name, fields = f"bound-{len(self.objects)}", {"driver": self._pick(DISK_DRIVER, DISK_DRIVER, OTHER_DRIVER)}
        if self._chance(0.5):
            by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [self._pick(*self.names)]}]}
            fields["on"] = self._pick(
                *[make.nodes_with(ZONE, *z) for z in ("a", "bc", "ab")], {"nodeSelectorTerms": [by_name]}
            )
        if self._chance(0.4):
            key = self._pick(ZONE, OLD_ZONE, REGION)
            fields["labels"] = {key: "__".join(self._random.sample(NODE_LABELS[key][1], self._pick(1, 2)))}
        if self._chance(0.1):
            fields |= {"driver": None, "nfs": {"server": "nfs.example.com", "path": "/"}}
        modes = ["ReadWriteOncePod" if self._chance(0.15) and fields["driver"] else "ReadWriteOnce"]
        claim, volume = make.bound(name, modes=modes, **fields)
        return self._add(claim, *[volume] * self._chance(0.97))

    def _waiting_claim(self, name, metadata=None):
        storage_class, metadata, spec = self._pick(*CLASSES * 4, "immediate", "absent", ""), metadata or {}, {}
        if self._chance(0.08):
            metadata["annotations"] = {"volume.kubernetes.io/selected-node": self._pick(*self.names)}
        spec |= {"selector": {"matchLabels": {"fast": "yes"}}} if self._chance(0.15) else {}
        spec |= {"volumeMode": "Block"} if self._chance(0.05) else {}
        spec |= {"accessModes": ["ReadWriteMany"]} if self._chance(0.1) else {}
        if self._chance(0.1):
            reserved = {"claimRef": {"namespace": "default", "name": name}, "on": make.nodes_with(ZONE, "a")}
            self._add(self._free_volume(f"for-{name}", storage_class, **reserved))
        return self._add(make.claim(name, storage_class, self._pick(*SIZES), metadata=metadata, **spec))

    def _disk(self):
        source = self._pick(
            {
                "iscsi": {
                    "iqn": f"iqn.2001-04.com.example:{self._pick('a', 'b')}",
                    "targetPortal": "192.0.2.1",
                    "lun": 0,
                }
            },
            {"rbd": {"monitors": self._random.sample(["m1", "m2", "m3"], self._pick(1, 2)), "image": "a"}},
        )
        return {"name": "disk", **{kind: each | {"readOnly": self._chance(0.5)} for kind, each in source.items()}}

    def _volumes(self, name):
        def one(i):
            way = self._pick(*["bound"] * 8, *["shared"] * 5, *["waiting"] * 16, "missing")
            if way == "waiting":
                return self._waiting_claim(f"{name}-{i}")
            return self._bound_claim() if way == "bound" else self._pick(*self._bound) if way == "shared" else way

        volumes = make.mounting(*dict.fromkeys(map(one, range(self._pick(0, 1, 1, 1, 2, 2, 3)))))["volumes"]
        if not volumes or self._chance(0.1):
            volumes.append(self._disk())
        if self._chance(0.12):
            volumes.append({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": make.claim_spec("any")}}})
            if self._chance(0.85):
                self._waiting_claim(f"{name}-scratch", make.owned_by(name))
        return {"volumes": volumes}

    # Devices

    def _add_devices(self):
        self._add(make.device_class("gpu"), make.device_class("nic", f"device.driver == '{NIC_DRIVER}'"))
        for name in self.names:
            if self._chance(0.15):
                continue
            devices = self._some(self._device, 1, 5)
            self._add(make.resource_slice(name, devices))
            if self._chance(0.2):
                self._add(make.resource_slice(f"{name}-old", 6, pool=name, generation=0, nodeName=name))
            if held := [i for i in range(len(devices)) if self._chance(0.2)]:
                self._add(make.allocated(f"held-on-{name}", name, *held, on=make.nodes_with(HOST, name)))
        for zone in "ab":
            nics = [{"attributes": {"example.com/root": {"string": self._pick("x", "y")}}} for _ in range(2)]
            self._add(
                make.resource_slice(f"nics-{zone}", nics, driver=NIC_DRIVER, nodeSelector=make.nodes_with(ZONE, zone))
            )
        self._add(make.resource_slice("nics", 1, driver=NIC_DRIVER, allNodes=True))

    def _device(self):
        attributes = {
            self._pick("model", f"{GPU_DRIVER}/model"): {"string": self._pick("large", "small")},
            "numa": self._pick({"int": 0}, {"int": 1}),
            "firmware": {"version": self._pick("1.2.0", "1.10.0", "1.9.0-rc.1")},
            "example.com/root": {"string": self._pick("x", "y")},
        }
        capacity = {"memory": {"value": self._pick("16Gi", "40Gi", "80G")}}
        return {
            "attributes": {key: each for key, each in attributes.items() if self._chance(0.85)},
            "capacity": capacity,
        }

    def _request(self, name, may_ask_for_all):
        count = self._pick(1, 1, 1, 2, 2, 3, None if may_ask_for_all else 1)
        chosen = self._random.sample(DEVICE_SELECTORS, self._pick(0, 0, 1, 1, 2))
        return make.request(count, *chosen, name=name, device_class=self._pick(*["gpu"] * 30, *["nic"] * 9, "absent"))

    def _resource_claim(self, name, metadata=None):
        # To the scheduler, a constraint that all the devices do not meet is an error, and no verdict.
        constrained, requests = self._chance(0.4), []
        for request in "ab"[: self._pick(1, 1, 2)]:
            if self._chance(0.25):
                others = [self._request("x", not constrained), self._request("y", False)]
                requests.append(
                    {"name": request, "firstAvailable": [{"name": o["name"], **o["exactly"]} for o in others]}
                )
            else:
                requests.append(self._request(request, not constrained))
        covered = self._pick([], [], ["a/x" if "firstAvailable" in requests[0] else "a"])
        attribute = self._pick(f"{GPU_DRIVER}/numa", f"{GPU_DRIVER}/model", "example.com/root")
        constraints = [{"matchAttribute": attribute, "requests": covered}] * constrained
        return self._add(make.resource_claim(name, *requests, constraints=constraints, metadata=metadata))

    def _resource_claims(self, name):
        claims = [self._resource_claim(f"{name}-{i}") for i in range(self._pick(1, 1, 1, 2))]
        if self._chance(0.15):
            # The scheduler takes back an allocation that leaves a pod no node, unless another pod is using it.
            made = make.allocated(f"{name}-own", "elsewhere", 0, on=make.nodes_with(ZONE, self._pick(*"abc")))
            made["status"]["reservedFor"] = [{"resource": "jobs", "name": "other", "uid": "other"}]
            claims[0] = self._add(made)
        return make.claiming(*claims)
