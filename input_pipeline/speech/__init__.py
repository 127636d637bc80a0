"""From the sound of videos to transcripts."""
