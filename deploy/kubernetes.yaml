# Replicas of one agent, each beside its service. The agent's home runs elsewhere.
# Set both images below, and then:
#
#   hanse replica add shout > grant.json
#   kubectl create secret generic hanse --from-file grant.json --from-literal ticket=TICKET
#   kubectl apply -f deploy/kubernetes.yaml
#   kubectl exec hanse-0 -c node -- hanse status     # its peer id; `hanse wallet` shows where to send gas
#   hanse replica add shout PEER_ID PEER_ID PEER_ID
#
# Each pod starts to sell once it is granted and has gas. Buyers outside the cluster reach it as they
# reach any node behind NAT.
apiVersion: v1
kind: Service
metadata:
  name: hanse
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: hanse
  ports:
    - name: api
      port: 7441
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hanse
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: hanse
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: hanse
spec:
  serviceName: hanse
  replicas: 3
  # A pod that waits for gas is not ready, and must not hold the others back.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  # Buyers find a restarted replica within this time.
  minReadySeconds: 20
  selector:
    matchLabels:
      app.kubernetes.io/name: hanse
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hanse
    spec:
      # The node finishes its paid calls before it stops.
      terminationGracePeriodSeconds: 360
      # Kubernetes would set HANSE_* variables for any Service whose name starts with hanse.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: hanse
      initContainers:
        # As a sidecar (Kubernetes 1.29), the service starts before the node and stops after it.
        - name: service
          image: registry.example/your-service:1
          restartPolicy: Always
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          startupProbe:
            tcpSocket:
              port: 8080
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            tcpSocket:
              port: 8080
      containers:
        - name: node
          image: registry.example/hanse:1
          args: [run, --grant, /grant/grant.json, --to, "http://127.0.0.1:8080"]
          env:
            - name: HANSE_DIR
              value: /data/node
            - name: HANSE_JOIN
              valueFrom:
                secretKeyRef:
                  name: hanse
                  key: ticket
          ports:
            - name: p2p-quic
              containerPort: 7440
              protocol: UDP
            - name: p2p-tcp
              containerPort: 7440
            - name: api
              containerPort: 7441
          startupProbe:
            httpGet:
              path: /healthz
              port: api
            periodSeconds: 2
            # An upgrade may first back the store up.
            failureThreshold: 900
          livenessProbe:
            httpGet:
              path: /healthz
              port: api
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: api
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 250m
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
            - name: grant
              mountPath: /grant
              readOnly: true
      volumes:
        - name: grant
          secret:
            secretName: hanse
            items:
              - key: grant.json
                path: grant.json
  volumeClaimTemplates:
    # This volume holds the node's keys, and the vouchers that it has yet to claim.
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 25Gi
