# A volume of the driver in node.yaml. `check` needs no claim and no pod for it.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: data
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  csi: {driver: fake.csi.example.com, volumeHandle: data}
