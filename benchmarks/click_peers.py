"""Open3D's FPFH with RANSAC and ICP, and OpenCV's PPF with ICP, on the clicks that `clicks.py` has pickled.

It runs in a Python that has open3d and opencv-contrib-python-headless, and needs no bopkit. Both peers get the points
within a diameter of the click, without the table. What they work out once for a model is not timed.
"""

import pickle
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import open3d as o3d

registration = o3d.pipelines.registration
VOXEL = 0.04  # of the diameter
RANSAC_RUNS, PPF_POSES = 3, 10


def model_cloud(model):
    vertices, faces = o3d.utility.Vector3dVector(model["vertices_mm"]), o3d.utility.Vector3iVector(model["faces"])
    cloud = o3d.geometry.TriangleMesh(vertices, faces).sample_points_uniformly(10_000, use_triangle_normal=True)
    return cloud.voxel_down_sample(VOXEL * model["diameter_mm"]).normalize_normals()


def scene_cloud(click, diameter_mm):
    points_mm, voxel_mm = click["points_mm"], VOXEL * diameter_mm
    cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points_mm)).voxel_down_sample(voxel_mm / 2)
    plane, on_it = cloud.segment_plane(max(5, voxel_mm), 3, 200)
    if abs(plane @ (*click["clicked_mm"], 1)) > voxel_mm:
        cloud = cloud.select_by_index(on_it, invert=True)
    is_near = np.linalg.norm(np.asarray(cloud.points) - click["clicked_mm"], axis=1) < 0.8 * diameter_mm
    cloud = cloud.select_by_index(np.flatnonzero(is_near))
    cloud.estimate_normals(o3d.geometry.KDTreeSearchParamHybrid(2 * voxel_mm, 50))
    cloud.orient_normals_towards_camera_location()
    return cloud.voxel_down_sample(voxel_mm).normalize_normals()


def best_first(model, scene, starts, voxel_mm):
    """Refine from the scene to the model, of which only a part is seen, and rank by how much of the scene fits."""
    method = registration.TransformationEstimationPointToPlane()
    fits = [registration.registration_icp(scene, model, 1.2 * voxel_mm, np.linalg.inv(at), method) for at in starts]
    return [np.linalg.inv(fit.transformation).tolist() for fit in sorted(fits, key=lambda fit: -fit.fitness)]


def fpfh(model, voxel_mm):
    def features(cloud):
        return registration.compute_fpfh_feature(cloud, o3d.geometry.KDTreeSearchParamHybrid(5 * voxel_mm, 100))

    def search(scene):
        checks = [
            registration.CorrespondenceCheckerBasedOnEdgeLength(0.9),
            registration.CorrespondenceCheckerBasedOnDistance(1.5 * voxel_mm),
        ]
        clouds = scene, model, features(scene), model_features
        method, limit = registration.TransformationEstimationPointToPoint(), registration.RANSACConvergenceCriteria()
        for _ in range(RANSAC_RUNS):
            found = registration.registration_ransac_based_on_feature_matching(
                *clouds, True, 1.5 * voxel_mm, method, 3, checks, limit
            )
            yield np.linalg.inv(found.transformation)

    model_features = features(model)
    return search


def ppf(model, _voxel_mm):
    def rows(cloud):
        return np.hstack([cloud.points, cloud.normals]).astype(np.float32)

    detector = cv2.ppf_match_3d_PPF3DDetector(0.05, 0.05)
    detector.trainModel(rows(model))
    return lambda scene: [found.pose for found in detector.match(rows(scene), 1 / 5, 0.03)[:PPF_POSES]]


def main():
    file = Path(sys.argv[1])
    models, clicks = pickle.loads(file.read_bytes())
    o3d.utility.random.seed(0)
    clouds, results = {name: model_cloud(model) for name, model in models.items()}, {}
    for peer, prepare in {"Open3D FPFH + ICP": fpfh, "OpenCV PPF + ICP": ppf}.items():
        searches = {name: prepare(clouds[name], VOXEL * model["diameter_mm"]) for name, model in models.items()}
        for click in clicks:
            name, start = click["model"], time.process_time()
            scene = scene_cloud(click, diameter_mm := models[name]["diameter_mm"])
            poses = best_first(clouds[name], scene, searches[name](scene), VOXEL * diameter_mm)
            results.setdefault(peer, []).append((poses, time.process_time() - start))
    file.write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main()
