version: 1
workflow: video_annotation
source:
  background:
    "3": These define terms.
    c728e7: This is the title.
  set_aside:
    9 to 32: These concern the running of the whole system, and no tool serves them.
intent:
  owner: sop-bench
  objective: Decide whether one video's annotation is accepted.
inputs:
  case:
    schema:
      type: object
      required: [video_id]
      properties: {video_id: {type: string}}
capabilities:
  - sop.validateVideoFormat
  - sop.validateLidarData
  - sop.performObjectDetection
  - sop.executeSegmentation
  - sop.runAutomatedQC
  - sop.performHumanValidation
steps:
  - {id: video, clause: "7.1", call: sop.validateVideoFormat, with: {video_id: "${case.video_id}"}}
  - clause: "4.1"
    if: >-
      !(video.format in ['HEVC', 'H.265', 'H.264']
      && video.resolution_width >= 1920 && video.resolution_height >= 1080
      && video.frame_rate >= 24.0 && video.frame_rate <= 60.0
      && video.bit_depth in [8, 10] && video.channel_count >= 3)
    then: [{end: {final status: false, reason: video format}}]
  # The setting is described in free words. Those that settle it are listed here and below; the rest go to a person.
  - clause: "5.1"
    if: >-
      video.scene_type.matches(r'(?i)\b(rural|highway|interstate|freeway|expressway)\b')
      || video.lighting_conditions.matches(r'(?i)\b(night|dark|black|moon|starry|lamp|leds?|artificial)\b')
      || video.camera_position.matches(r'(?i)\b(side|rear|rev|trunk|birds)\b')
    then: [{end: {final status: false, reason: setting}}]
  - id: lidar
    clause: "7.2"
    call: sop.validateLidarData
    with: {video_id: "${case.video_id}", video_path: "${video.video_path}"}
  - clause: "4.2, 5.1"
    if: >-
      !(lidar.lidar_point_cloud_path.endsWith('.pcd')
      && lidar.time_offset >= -1.0 && lidar.time_offset <= 1.0
      && lidar.object_distance >= 0.5 && lidar.object_distance <= 150.0
      && lidar.camera_intrinsics_available && lidar.lidar_transform_available)
    then: [{end: {final status: false, reason: lidar}}]
  - id: detection
    clause: "7.3"
    call: sop.performObjectDetection
    with: {video_id: "${case.video_id}", video_path: "${video.video_path}"}
  - clause: "5.2, 5.4"
    if: >-
      !(detection.confidence_threshold_object_detection > 0.85 && detection.tracking_enabled
      && detection.predicted_object == detection.ground_truth_object
      && detection.output_format_object_detection == 'json')
    then: [{end: {final status: false, reason: detection}}]
  - id: masks
    clause: "7.4"
    call: sop.executeSegmentation
    with:
      video_id: "${case.video_id}"
      predicted_object: "${detection.predicted_object}"
      object_detection_output_path: "${detection.object_detection_output_path}"
      output_format_object_detection: "${detection.output_format_object_detection}"
  - clause: "5.2, 5.4"
    if: >-
      !(masks.segmentation_type == 'instance' && masks.predicted_iou >= 0.75 && masks.temporal_smoothing
      && masks.output_format_segmentation == 'binary')
    then: [{end: {final status: false, reason: segmentation}}]
  - id: quality
    clause: "8.1"
    call: sop.runAutomatedQC
    with:
      video_id: "${case.video_id}"
      video_path: "${video.video_path}"
      predicted_object: "${detection.predicted_object}"
      predicted_iou: "${masks.predicted_iou}"
      segmentation_output_path: "${masks.segmentation_output_path}"
      object_detection_output_path: "${detection.object_detection_output_path}"
  - id: review
    clause: "8.2"
    call: sop.performHumanValidation
    with:
      video_id: "${case.video_id}"
      predicted_object: "${detection.predicted_object}"
      predicted_iou: "${masks.predicted_iou}"
      segmentation_output_path: "${masks.segmentation_output_path}"
      object_detection_output_path: "${detection.object_detection_output_path}"
  - clause: "5.3"
    if: >-
      !(quality.spatial_accuracy_score >= 0.85 && quality.temporal_consistency_score > 0.80
      && review.min_reviewers >= 2 && review.inter_annotator_score >= 0.75)
    then: [{end: {final status: false, reason: quality}}]
  - clause: "5.1"
    if: >-
      !(video.scene_type.matches(r'(?i)\b(urban|city|cityscape|downtown|district|street|square|station|terminal)\b')
      && video.lighting_conditions.matches(r'(?i)\b(day|daylight|sunny|bright|clear|golden hour)\b')
      && video.camera_position.matches(r'(?i)\b(front|windshield|dash|hud|driver seat)\b'))
    then:
      - id: suitable
        clause: "5.1"
        ask: {role: supervisor, question: "Was this filmed in a city, by day, facing forward?"}
        with: {scene: "${video.scene_type}", lighting: "${video.lighting_conditions}", camera: "${video.camera_position}"}
        schema: {type: boolean}
      - if: "!suitable"
        then: [{end: {final status: false, reason: setting}}]
  - clause: "6.1"
    end:
      final status: true
      annotations: "${detection.object_detection_output_path}"
      masks: "${masks.segmentation_output_path}"
      agreement: "${review.inter_annotator_score}"
acceptance:
  files_or_reason: "output['final status'] ? has(output.annotations) && has(output.masks) : has(output.reason)"
